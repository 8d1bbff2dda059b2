"""Tables of the distance of each estimate from known densities. It takes some minutes."""

import argparse
import contextlib
import io
import math

import numpy as np
from scipy.stats import gaussian_kde, gmean
from truths import MORE_TRUTHS, TRUTHS, distance

from fastkde import KDE

SIZES = [200, 2000, 20_000]
SETS = {"first": TRUTHS, "second": MORE_TRUTHS}
ADJUSTMENTS = [0.35, 0.5, 0.7, 0.85, 1, 1.2, 1.4, 2, 2.8]
MOST_PLUGIN_AXES = 2  # beyond these it is slow
GETDIST_FAILURE = 0.3  # a distance
RTOL = 1e-3  # far below any distance


def ours(bandwidth="auto", adjust=1.0):
    return lambda data, **options: KDE(data, bandwidth, adjust=adjust, rtol=RTOL, **options).pdf


def debiased(data, **options):
    return KDE(data, **options).debiased().pdf


def scipy(data, **_options):
    kde = gaussian_kde(data.T)
    return lambda points: kde(points.T)


def getdist(data, bounds=None, periodic=()):
    """At its defaults, but told the bounds and periods."""
    from getdist import MCSamples

    d = data.shape[1]
    names = list("xy"[:d])
    ranges = {}
    for axis, ends in enumerate([bounds] if d == 1 else bounds or []):
        if ends is not None:
            ranges[names[axis]] = [*ends, True] if axis in periodic else list(ends)
    with contextlib.redirect_stdout(io.StringIO()):
        samples = MCSamples(samples=data, names=names, ranges=ranges)
        density = samples.get1DDensity("x") if d == 1 else samples.get2DDensity("x", "y")
    density.normalize("integral", in_place=True)

    def pdf(points):
        lower, upper = np.reshape(density.bounds(), (d, 2)).T
        is_inside = ((lower <= points) & (points <= upper)).all(axis=1)
        return np.where(is_inside, density.Prob(*points.T), 0.0)

    return pdf


def distances(truth, n):
    """NaN for an estimator that refuses the data."""
    d = truth.draw(np.random.default_rng(0), 2).shape[1]

    def score(fit):
        try:
            return distance(truth, fit, n)
        except (ValueError, np.linalg.LinAlgError):
            return math.nan

    rules = ["auto", "plugin"] if d <= MOST_PLUGIN_AXES else ["auto", "scott"]
    fixed = [score(ours(rule, adjust)) for rule in rules for adjust in ADJUSTMENTS]
    return {
        "SciPy": score(scipy),
        "GetDist": score(getdist) if d <= 2 else math.nan,
        "Best fixed H": np.nanmin(fixed),
        "Default": distance(truth, ours(), n),
        "`debiased()`": score(debiased),
    }


def table(truths, n):
    rows = {name: distances(truth, n) for name, truth in truths.items()}
    headings = list(next(iter(rows.values())))
    fair = [row for row in rows.values() if row["GetDist"] < GETDIST_FAILURE]
    means = {
        f"Geometric mean, all {len(rows)}": list(rows.values()),
        f"The {len(fair)} on which GetDist is under {GETDIST_FAILURE}": fair,
    }
    for name, chosen in means.items():
        rows[name] = {heading: gmean([row[heading] for row in chosen]) for heading in headings}

    lines = [[f"n = {n:,}", *headings], ["---"] * (len(headings) + 1)]
    for name, row in rows.items():
        lines.append([name, *("" if math.isnan(each) else f"{each:.4f}" for each in row.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=SIZES)
    parser.add_argument("--set", choices=SETS, help="only this set of densities")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        for name in [arguments.set] if arguments.set else SETS:
            print(table(SETS[name], size), end="\n\n", flush=True)
