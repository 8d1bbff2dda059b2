"""The time that `debiased` takes. closeness.py measures how good it is."""

from race import Entry, Workload, duel, normal, ours, racing

from fastkde import KDE

MOST_PDF_CALLS = 30

DEBIASED = Entry("fastkde", lambda workload: KDE(workload.data).debiased, error=None)
PDF = ours("pdf", options={"bandwidth": "scott"}, error=None)
WORKLOAD = Workload(normal(2), n=10**6, m=10**6)

test_debiased = racing(
    [duel("debiased, n = 10^6, d = 2", WORKLOAD, [DEBIASED, PDF], 1 / MOST_PDF_CALLS)]
)
