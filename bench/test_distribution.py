"""Bandwidth selectors and derivatives."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from race import Entry, Job, Race, normal, ours, racing

from fastkde import KDE, select_bandwidth


def selector(method):
    return Entry("fastkde", lambda job: lambda: select_bandwidth(job.data, method), error=None)


def ks(function):
    def set_up(job):
        if not shutil.which("Rscript"):
            pytest.skip("needs R with ks")
        np.savetxt(path := Path(tempfile.mkdtemp()) / "data.txt", job.data)
        script = f'suppressMessages(library(ks)); x <- as.matrix(read.table("{path}")); cat("ready\\n"); flush(stdout())\n'
        script += f'invisible(readLines("stdin", 1)); H <- {function}(x); cat("done\\n")'
        process = subprocess.Popen(
            ["Rscript", "-e", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        ready = process.stdout.readline()  # so that R's start-up is not timed
        shutil.rmtree(path.parent)
        if not ready:
            pytest.skip("needs R with ks")
        return lambda: process.communicate("go\n")

    return Entry(f"ks {function}", set_up, error=None, once=True)


def statsmodels(job):
    estimator = pytest.importorskip("statsmodels.nonparametric.kernel_density").KDEMultivariate
    return lambda: estimator(job.data, "cc", bw="cv_ml")


def races():
    for method, function in (("plugin", "Hpi"), ("lscv", "Hlscv"), ("scv", "Hscv")):
        yield Race(
            f"{method}, n = 10^4, d = 2",
            Job(normal(2), 10**4, 1),
            [selector(method), ks(function)],
            {(f"ks {function}",): 10},
        )
    entries = [selector("mlcv"), Entry("statsmodels", statsmodels, error=None, once=True)]
    yield Race("mlcv, n = 2,000, d = 2", Job(normal(2), 2000, 1), entries, {("statsmodels",): 100})
    for method in ("plugin", "scv", "lscv", "mlcv"):
        entries, target = [selector(method), ours("pdf")], 1 / 10 if method == "plugin" else 1 / 100
        yield Race(
            f"{method}, n = 10^6, d = 2", Job(normal(2), 10**6, 10**6), entries, {("pdf",): target}
        )
    for n in (10**4, 10**6):
        for d in (1, 2, 3):
            for use in (KDE.gradient, KDE.log_gradient, KDE.hessian):
                yield Race(
                    f"{use.__name__}, n = m = {n:,}, d = {d}",
                    Job(normal(d), n, n),
                    [ours(use=use), ours("pdf")],
                    {("pdf",): 1 / 3},
                )


test_distribution = racing(list(races()))
