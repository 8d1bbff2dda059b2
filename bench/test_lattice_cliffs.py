"""Options and inputs that could slow the lattice, each beside plain `pdf` on the same work."""

import numpy as np
import pandas as pd
from race import Entry, Workload, duel, normal, ours, racing

from fastkde import KDE

USUAL = Workload(normal(2), 2 * 10**5, 2 * 10**5)
LAYOUTS = {
    "a slice of columns": lambda table: np.hstack([table, table, table])[:, :2],
    "Fortran order": np.asfortranarray,
    "data frames": pd.DataFrame,
}


def calling(method="pdf", arrange=np.asarray, is_weighted=False, **options):
    def set_up(workload):
        data = arrange(workload.data)
        points = arrange(workload.points)
        weights = np.random.default_rng(2).random(workload.n) if is_weighted else None
        keywords = workload.keywords | options | {"weights": weights, "backend": "numba"}
        return lambda: getattr(KDE(data, **keywords), method)(points)

    return Entry("fastkde", set_up, error=None)


def beside_plain_pdf(work, workload, entry, most_times):
    return duel(work, workload, [entry, ours("plain pdf", error=None)], 1 / most_times)


def races():
    sizes = "n = m = 2 x 10^5, d = 2"
    yield beside_plain_pdf(f"weights, {sizes}", USUAL, calling(is_weighted=True), 1.3)
    for name, arrange in LAYOUTS.items():
        yield beside_plain_pdf(f"{name}, {sizes}", USUAL, calling(arrange=arrange), 1.3)
    yield beside_plain_pdf(f"gradient, {sizes}", USUAL, calling("gradient"), 3)
    for d, rtol in [(1, 1e-12), (2, 1e-9), (2, 1e-12), (3, 1e-12)]:
        workload = Workload(normal(d), 10**5, 10**5)
        yield beside_plain_pdf(f"{rtol=}, n = m = 10^5, d = {d}", workload, calling(rtol=rtol), 10)
    workload = Workload(normal(3), 10**5, 10**5)
    yield beside_plain_pdf("hessian, n = m = 10^5, d = 3", workload, calling("hessian"), 10)


test_lattice_cliffs = racing(list(races()))
