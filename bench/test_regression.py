"""`regress`, against statsmodels and against our own `pdf`."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from race import CHECKED_POINTS, Entry, Race, Workload, normal, ours, racing

from fastkde._util.arrays import to_host

PEER_POINTS = 50
PEER_TARGET = 2


@functools.lru_cache(maxsize=1)
def values_for(n, columns):
    values = np.random.default_rng(2).standard_normal((n, columns))
    return values[:, 0] if columns == 1 else values


def error(columns, workload, means):
    """Over each column's largest size."""
    values = values_for(workload.n, columns)
    exact = workload.reference().regress(values, workload.points[:CHECKED_POINTS].astype(float))
    return float(np.max(abs(to_host(means)[:CHECKED_POINTS] - exact) / abs(values).max(axis=0)))


def our_regress(columns):
    def set_up(workload):
        values = values_for(workload.n, columns)
        return ours(use=lambda kde, points: kde.regress(values, points)).set_up(workload)

    return Entry("fastkde", set_up, error=functools.partial(error, columns))


def statsmodels(workload):
    kernel_regression = pytest.importorskip("statsmodels.nonparametric.kernel_regression")
    widths = np.sqrt(workload.reference().H.diagonal())
    kinds = "c" * len(widths)

    def call():
        values = values_for(workload.n, 1)
        model = kernel_regression.KernelReg(values, workload.data, kinds, "lc", bw=widths)
        means, _slopes = model.fit(workload.points)
        return means

    return call


def against_statsmodels():
    """It takes a diagonal H only."""
    workload = Workload(normal(2), n=10**5, m=10**5, options={"form": "diagonal"})
    entry = our_regress(1)
    peer = replace(entry, name="statsmodels", set_up=statsmodels, points=PEER_POINTS, once=True)
    work = "regress, 1 column, n = m = 100,000, d = 2"
    return Race(work, workload, [entry, peer], {(peer.name,): PEER_TARGET})


def against_pdf(columns, d, n, most_pdf_calls, dtype="float64"):
    noun = "column" if columns == 1 else "columns"
    return Race(
        f"regress, {columns} {noun}, n = m = {n:,}, d = {d}, {dtype}",
        Workload(normal(d, dtype), n, n),
        [our_regress(columns), ours("our pdf", error=None)],
        {("our pdf",): 1 / most_pdf_calls},
    )


test_regression = racing(
    [
        against_statsmodels(),
        against_pdf(columns=1, d=2, n=10**6, most_pdf_calls=2),
        against_pdf(columns=16, d=8, n=50_000, most_pdf_calls=3),
        against_pdf(columns=16, d=8, n=50_000, most_pdf_calls=3, dtype="float32"),
        against_pdf(columns=16, d=256, n=2**14, most_pdf_calls=3),
    ]
)
