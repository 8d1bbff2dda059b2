"""Known densities, and how far an estimate is from each.

The score is the total variation distance, the share of the mass that is in the wrong place. For two
densities it is the mean of max(0, 1 - estimate / truth) over draws from the truth, which works in
any dimension and for any tail.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

Draw = Callable[[np.random.Generator, int], np.ndarray]


@dataclass
class Truth:
    draw: Draw  # (n, d)
    pdf: Callable[[np.ndarray], np.ndarray]
    options: dict[str, Any] = field(default_factory=dict)  # the bounds and periods
    observe: Draw | None = None  # the data that the user has, if they are not clean draws


def law(frozen: Any, **options: Any) -> Truth:
    return Truth(
        lambda rng, n: frozen.rvs(n, random_state=rng).reshape(n, -1),
        lambda x: frozen.pdf(x).ravel(),
        options,
    )


def mixture(*parts: tuple[float, Any, Any]) -> Truth:
    """Each part is a share, a mean and a covariance."""
    shares = np.array([part[0] for part in parts]) / sum(part[0] for part in parts)
    normals = [stats.multivariate_normal(mean, covariance) for _, mean, covariance in parts]

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        counts = rng.multinomial(n, shares)
        rows = [
            each.rvs(k, random_state=rng).reshape(k, -1)
            for each, k in zip(normals, counts, strict=True)
            if k
        ]
        return rng.permutation(np.vstack(rows))

    return Truth(
        draw,
        lambda x: sum(share * each.pdf(x) for share, each in zip(shares, normals, strict=True)),
    )


def independent(*laws: Any, **options: Any) -> Truth:
    return Truth(
        lambda rng, n: np.column_stack([each.rvs(n, random_state=rng) for each in laws]),
        lambda x: np.prod(
            [each.pdf(column) for each, column in zip(laws, x.T, strict=True)], axis=0
        ),
        options,
    )


def correlated(rho: float, d: int = 2) -> np.ndarray:
    return rho + (1 - rho) * np.eye(d)


def banana(bend: float) -> Truth:
    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        x = rng.standard_normal((n, 2)) * [1, 0.4]
        return np.column_stack([x[:, 0], x[:, 1] + bend * x[:, 0] ** 2])

    return Truth(
        draw, lambda x: stats.norm.pdf(x[:, 0]) * stats.norm.pdf(x[:, 1], bend * x[:, 0] ** 2, 0.4)
    )


def spiral() -> Truth:
    angles = (np.arange(150) + 0.5) * 2 * np.pi / 150
    arm = np.exp(angles / 2)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return mixture(*((1, centre, np.eye(2)) for centre in np.vstack([arm, -arm])))


def cut_at_zero(rho: float) -> Truth:
    whole = mixture((1, [0, 0], correlated(rho)))

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        x = whole.draw(rng, n)
        return x * np.sign(x[:, :1])

    return Truth(draw, lambda x: 2 * whole.pdf(x), {"bounds": [(0, None), None]})


def seen_as(truth: Truth, change: Callable[[np.ndarray], np.ndarray]) -> Truth:
    return Truth(truth.draw, truth.pdf, truth.options, lambda rng, n: change(truth.draw(rng, n)))


def metropolis(truth: Truth, step: float) -> Truth:
    def chain(rng: np.random.Generator, n: int) -> np.ndarray:
        here = truth.draw(rng, 1)
        height = truth.pdf(here)
        rows = []
        for move, chance in zip(
            step * rng.standard_normal((n, *here.shape)), rng.random(n), strict=True
        ):
            proposed = truth.pdf(here + move)
            if chance * height < proposed:
                here = here + move
                height = proposed
            rows.append(here[0])
        return np.array(rows)

    return Truth(truth.draw, truth.pdf, truth.options, chain)


NORMAL = law(stats.norm())
TRUTHS = {
    "normal": NORMAL,
    "skewed": mixture((1, 0, 1), (1, 0.5, 4 / 9), (3, 13 / 12, 25 / 81)),
    "peaked": mixture((2, 0, 1), (1, 0, 0.01)),
    "two modes": mixture((1, -1.5, 0.25), (1, 1.5, 0.25)),
    "claw": mixture((5, 0, 1), *((1, k / 2 - 1, 0.01) for k in range(5))),
    "log-normal": law(stats.lognorm(1.5), bounds=(0, None)),
    "Cauchy": law(stats.cauchy()),
    "one typing error": seen_as(NORMAL, lambda x: np.vstack([x[1:], [9999]])),
    "rounded": seen_as(NORMAL, lambda x: np.round(2 * x) / 2),
    "chain": metropolis(NORMAL, 1.0),
    "exponential": law(stats.expon(), bounds=(0, None)),
    "beta": law(stats.beta(2, 5), bounds=(0, 1)),
    "uniform": law(stats.uniform(), bounds=(0, 1)),
    "angles": law(stats.vonmises(2, loc=3), bounds=(-np.pi, np.pi), periodic=[0]),
    "2-d normal": mixture((1, [0, 0], correlated(0.9))),
    "2-d far bounds": law(
        stats.multivariate_normal([0, 0], correlated(0.99)), bounds=[(-20, 20)] * 2
    ),
    "2-d cut": cut_at_zero(0.8),
    "2-d two ridges": mixture(
        (1, [-1, 1], 0.4 * correlated(0.9)), (1, [1, -1], 0.4 * correlated(0.9))
    ),
    "2-d banana": banana(1.0),
    "2-d spiral": spiral(),
    "2-d heavy tails": independent(stats.t(2), stats.t(2)),
    "2-d clusters": mixture(*((1, [3 * k, k % 3], 0.6**k * np.eye(2)) for k in range(8))),
    "3-d two modes": mixture((1, [2, 2, 0], correlated(0.5, 3)), (2, [-2, -1, 0], 0.5 * np.eye(3))),
    "6-d three modes": mixture(*((1, 5 * np.eye(6)[k], correlated(0.3, 6)) for k in range(3))),
}


def blend(*parts: tuple[float, Truth], **options: Any) -> Truth:
    """Each part is a share and a truth."""
    shares = np.array([share for share, _ in parts]) / sum(share for share, _ in parts)
    truths = [truth for _, truth in parts]

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        counts = rng.multinomial(n, shares)
        rows = [each.draw(rng, k) for each, k in zip(truths, counts, strict=True) if k]
        return rng.permutation(np.vstack(rows))

    return Truth(draw, lambda x: shares @ np.array([each.pdf(x) for each in truths]), options)


def ring(radius: float) -> Truth:
    angles = np.arange(60) * 2 * np.pi / 60
    centres = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return mixture(*((1, centre, np.eye(2)) for centre in centres))


def repeated(rows: np.ndarray) -> np.ndarray:
    return np.resize(rows[: max(len(rows) // 5, 4)], rows.shape)


def with_sentinels(rows: np.ndarray) -> np.ndarray:
    return np.vstack([rows[1:], np.full((1, rows.shape[1]), -1e9)])


GAMMA = law(stats.gamma(3))
TILTED = mixture((1, [0, 0], correlated(-0.7)))
PAIR = mixture((1, [0, 0], correlated(0.6)), (2, [4, 0], 0.3 * correlated(-0.5)))
# Other densities of the same kinds, as a check that nothing is tuned to the first set.
MORE_TRUTHS = {
    "gamma": GAMMA,
    "Laplace": law(stats.laplace()),
    "Student 1.5": law(stats.t(1.5)),
    "Pareto": law(stats.pareto(1.2), bounds=(1, None)),
    "log-normal, no wall": law(stats.lognorm(1)),
    "box, no walls": law(stats.uniform()),
    "half-normal": law(stats.halfnorm(), bounds=(0, None)),
    "arch": law(stats.beta(0.7, 0.7), bounds=(0, 1)),
    "far modes": mixture((3, 0, 1), (1, 1e5, 4), (1, -300, 0.25)),
    "comb": mixture(*((1, k, 0.02) for k in range(12))),
    "smooth comb": mixture(*((2.0**-k, -3 * 2.0**-k, 4.0**-k / 4) for k in range(6))),
    "small spike": mixture((9, 0, 1), (1, 0.5, 1e-5)),
    "large spike": mixture((2, 0, 1), (3, 0.5, 1e-3)),
    "rounded gamma": seen_as(GAMMA, np.round),
    "finely rounded": seen_as(GAMMA, lambda x: x.round(2)),
    "repeated": seen_as(GAMMA, repeated),
    "sticky chain": metropolis(NORMAL, 8.0),
    "two headings": blend(
        (1, law(stats.vonmises(20, loc=3.1))),
        (1, law(stats.vonmises(4, loc=0))),
        bounds=(-np.pi, np.pi),
        periodic=[0],
    ),
    "2-d pair": PAIR,
    "2-d ring": ring(8),
    "2-d lattice": mixture(*((1, [k % 5, k // 5], 0.02 * np.eye(2)) for k in range(25))),
    "2-d many modes": mixture(*((1, [k % 9, k // 9], 0.01 * np.eye(2)) for k in range(81))),
    "2-d far modes": mixture((1, [0, 0], correlated(0.8)), (1, [1e5, -3e4], correlated(0.5))),
    "2-d spike": mixture((4, [0, 0], np.eye(2)), (1, [0.5, 0], 1e-3 * np.eye(2))),
    "2-d core": mixture((1, [0, 0], np.eye(2)), (1, [0, 0], 0.04 * np.eye(2))),
    "2-d cross": mixture((1, [0, 0], correlated(0.95)), (1, [0, 0], correlated(-0.95))),
    "2-d Cauchy": law(stats.multivariate_t([0, 0], correlated(0.7), df=1)),
    "2-d skewed": independent(stats.lognorm(1), stats.gamma(2), bounds=[(0, None)] * 2),
    "2-d slab": independent(stats.uniform(), stats.norm(), bounds=[(0, 1), None]),
    "2-d cylinder": independent(
        stats.vonmises(1, loc=2), stats.expon(), bounds=[(-np.pi, np.pi), (0, None)], periodic=[0]
    ),
    "2-d sentinel": seen_as(TILTED, with_sentinels),
    "2-d rounded": seen_as(TILTED, lambda x: np.round(2 * x) / 2),
    "2-d repeated": seen_as(PAIR, repeated),
    "2-d chain": metropolis(TILTED, 1.5),
    "3-d heavy tails": independent(stats.t(3), stats.laplace(), stats.cauchy()),
    "4-d normal": mixture((1, np.zeros(4), correlated(0.8, 4))),
    "4-d clusters": mixture(*((k + 1, 8 * np.eye(4)[k], 0.5**k * np.eye(4)) for k in range(4))),
    "10-d normal": mixture((1, np.zeros(10), correlated(0.5, 10))),
    "10-d two modes": mixture(*((1, np.full(10, k), np.eye(10)) for k in (-2, 2))),
}


def distance(
    truth: Truth, fit: Callable[..., Callable[[np.ndarray], np.ndarray]], n: int, seeds: int = 3
) -> float:
    """`fit(data, **options)` returns the estimate as a function. It must integrate to 1."""
    found = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        data = (truth.observe or truth.draw)(rng, n)
        points = truth.draw(rng, 4000)
        found.append(
            np.mean(np.clip(1 - fit(data, **truth.options)(points) / truth.pdf(points), 0, None))
        )
    return float(np.mean(found))
