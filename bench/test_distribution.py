"""Bandwidth selectors and derivatives."""

import itertools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from race import Entry, Workload, duel, normal, ours, racing

from fastkde import KDE, select_bandwidth

KS_FUNCTIONS = {"plugin": "Hpi", "lscv": "Hlscv", "scv": "Hscv"}
MOST_PDF_CALLS = {"plugin": 10, "scv": 100, "lscv": 100, "mlcv": 100}  # that a selector may cost

# It waits for a line before it selects, so that R's start-up is not timed.
KS_SCRIPT = """
suppressMessages(library(ks))
x <- as.matrix(read.table("{path}"))
cat("ready\\n")
flush(stdout())
invisible(readLines("stdin", 1))
H <- {function}(x)
""".strip()


def selector(method):
    def set_up(workload):
        return lambda: select_bandwidth(workload.data, method)

    return Entry("fastkde", set_up, error=None)


def ks(function):
    def set_up(workload):
        if not shutil.which("Rscript"):
            pytest.skip("needs R with ks")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "data.txt"
            np.savetxt(path, workload.data)
            command = ["Rscript", "-e", KS_SCRIPT.format(path=path, function=function)]
            r = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            if not r.stdout.readline():
                pytest.skip("needs R with ks")
        return lambda: r.communicate("go\n")

    return Entry(f"ks {function}", set_up, error=None, once=True)


def statsmodels(workload):
    estimator = pytest.importorskip("statsmodels.nonparametric.kernel_density").KDEMultivariate
    return lambda: estimator(workload.data, "cc", bw="cv_ml")


def selector_races():
    for method, function in KS_FUNCTIONS.items():
        workload = Workload(normal(2), n=10**4, m=1)
        yield duel(f"{method}, n = 10^4, d = 2", workload, [selector(method), ks(function)], 10)
    entries = [selector("mlcv"), Entry("statsmodels", statsmodels, error=None, once=True)]
    yield duel("mlcv, n = 2,000, d = 2", Workload(normal(2), n=2000, m=1), entries, 100)
    for method, calls in MOST_PDF_CALLS.items():
        workload = Workload(normal(2), n=10**6, m=10**6)
        entries = [selector(method), ours("pdf")]
        yield duel(f"{method}, n = 10^6, d = 2", workload, entries, 1 / calls)


def derivative_races():
    uses = (KDE.gradient, KDE.log_gradient, KDE.hessian)
    for n, d, use in itertools.product((10**4, 10**6), (1, 2, 3), uses):
        work = f"{use.__name__}, n = m = {n:,}, d = {d}"
        yield duel(work, Workload(normal(d), n, m=n), [ours(use=use), ours("pdf")], 1 / 3)


test_distribution = racing([*selector_races(), *derivative_races()])
