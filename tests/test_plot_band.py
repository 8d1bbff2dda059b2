"""A curve's band holds the true density about as often as it claims."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from fastkde import KDE, plot
from fastkde.plot._band import band_around

RUNS = 100


def two_modes(rng, n):
    return 0.5 * rng.standard_normal(n) + rng.choice([-2, 2], n)


def two_modes_density(x):
    return (stats.norm.pdf(x, -2, 0.5) + stats.norm.pdf(x, 2, 0.5)) / 2


def drawing(law):
    return lambda rng, n: law.rvs(size=n, random_state=rng)


LOG_NORMAL = stats.lognorm(1.0)
CASES = {
    "two modes": (two_modes, two_modes_density, [-2, -1, 0, 2.5], {}),
    "too smooth": (two_modes, two_modes_density, [-2, -1, 0, 2.5], {"bandwidth": "scott"}),
    "compact": (two_modes, two_modes_density, [-2, 2.5], {"kernel": "epanechnikov"}),
    "rounded": (
        lambda rng, n: rng.normal(0, 3, n).round(),
        stats.norm(0, 3).pdf,
        [0, 0.5, 3.2],
        {},
    ),
    "repeated": (lambda rng, n: rng.normal(size=n // 5).repeat(5), stats.norm.pdf, [0, 1], {}),
    "normal": (drawing(stats.norm), stats.norm.pdf, [0, 1, 3.5], {}),
    "Cauchy": (drawing(stats.cauchy), stats.cauchy.pdf, [0, 2, 30], {}),
    "wall": (drawing(stats.expon), stats.expon.pdf, [0, 0.2, 3], {"bounds": (0, None)}),
    "log": (drawing(LOG_NORMAL), LOG_NORMAL.pdf, [0.05, 0.37, 5], {"log": [0]}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_band_holds_the_truth(case, rng):
    draw, truth, points, options = CASES[case]
    x = np.array(points, float)
    held = []
    for _ in range(RUNS):
        kde = KDE(draw(rng, 1000), **options)
        lower, upper = band_around(kde, x, kde.pdf(x))
        held.append((lower <= truth(x)) & (truth(x) <= upper))
    assert np.mean(held, axis=0).min() >= 0.85


def test_the_band_is_no_wider_than_it_need_be(rng):
    kde = KDE(rng.standard_normal(1000))
    x = np.linspace(-2, 2, 9)
    lower, upper = band_around(kde, x, kde.pdf(x))
    assert (upper - lower < 8 * kde.stderr(x)).all()


@pytest.mark.parametrize("law", [stats.norm, stats.laplace, stats.t(3)], ids=["normal", "exp", "t"])
def test_the_band_tapers_beyond_the_samples_and_still_holds_the_tails(law, rng):
    x = law.isf([0.03, 0.01, 0.003, 0.001])
    held = []
    for _ in range(RUNS):
        kde = KDE(law.rvs(size=50, random_state=rng))
        _, upper = band_around(kde, x, kde.pdf(x))
        held.append(law.pdf(x) <= upper)
    assert np.mean(held, axis=0).min() >= 0.9

    far = kde.data.max() + np.sqrt(kde.H[0, 0]) * np.array([4, 8])
    _, (nearer, further) = band_around(kde, far, kde.pdf(far))
    assert further < 0.6 * nearer


def test_a_band_in_logs_does_not_flatten_the_curve(rng):
    ax = Figure().subplots()
    ax.set_xscale("log")
    kde = KDE(rng.lognormal(sigma=2, size=500), log=0, backend="numpy")
    peak = plot.curve(kde, ax=ax, log_scale=False).line.get_ydata().max()
    assert 1.2 * peak < ax.get_ylim()[1] < 2.5 * peak


def test_a_band_in_logs_stays_within_the_walls(rng):
    ax = Figure().subplots()
    ax.set_xlim(0, 9)
    kde = KDE(rng.uniform(1, 2, 100), log=0, bounds=(1, 2), backend="numpy")
    (outline,) = plot.curve(kde, ax=ax).band.get_paths()
    assert outline.get_extents().intervalx.tolist() == [1, 2]


def test_a_debiased_estimates_centres_are_not_marked_as_samples(rng):
    data = rng.standard_normal((200, 2))
    left, right = Figure().subplots(2)
    _line, band, rug = plot.curve(KDE(data[:, 0]).debiased(), ax=left)
    assert band is None
    assert rug is None
    contour_set = plot.contours(KDE(data).debiased(), ax=right)
    assert list(right.collections) == [contour_set]
