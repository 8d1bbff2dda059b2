"""The drop-in's integrals, beside SciPy's own."""

import scipy.stats
from race import Entry, Workload, duel, normal, racing

from fastkde import compat


def in_a_box(kde):
    return kde.integrate_box([-1] * kde.d, [1] * kde.d)


def with_itself(kde):
    return kde.integrate_kde(kde)


def entry(name, estimator, integral):
    def set_up(workload):
        return lambda: integral(estimator(workload.data.T))

    return Entry(name, set_up, error=None)


def integrals():
    cases = [
        ("integrate_box", in_a_box, 2, 10_000),
        ("integrate_box", in_a_box, 3, 200),
        ("integrate_kde", with_itself, 2, 3000),
    ]
    for name, integral, d, n in cases:
        entries = [
            entry("fastkde", compat.gaussian_kde, integral),
            entry("SciPy", scipy.stats.gaussian_kde, integral),
        ]
        yield duel(f"{name}, n = {n:,}, d = {d}", Workload(normal(d), n, m=1), entries, 2)


test_drop_in_integrals = racing(list(integrals()))
