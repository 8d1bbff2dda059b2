"""Entries that are timed in a new interpreter."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from race import Entry

_SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(_SCRATCH.name)
SECONDS_BEFORE_INTERRUPT = 2

# It prints a line when it is ready, waits for one, and prints another when it is done.
TIMED_SCRIPT = """
import numpy as np
rng = np.random.default_rng(0)
{prelude}
print(flush=True)
input()
{code}
print(flush=True)
"""
LONG_SCRIPT = """
import numpy as np, fastkde, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.rand(10**6, 5)
kde = fastkde.KDE(x, "scott")
kde.pdf(x[:4000])
try:
    print(flush=True)
    kde.pdf(x)
finally:
    print(flush=True)
"""


def _started(script: str, cache: Path | str) -> subprocess.Popen:
    child = subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"NUMBA_CACHE_DIR": str(cache)},
        bufsize=0,
    )
    assert child.stdout.readline(), "the interpreter stopped before it was ready"
    return child


def in_new_process(name: str, code: str, prelude: str = "", cached: bool = True) -> Entry:
    """Times `code` after `prelude`, with the compile cache warm or empty."""
    script = TIMED_SCRIPT.format(prelude=prelude, code=code)

    def set_up(_workload):
        cache = FOLDER / "cache" if cached else tempfile.mkdtemp(dir=FOLDER)
        if cached:
            _started(script, cache).communicate(b"\n")
        child = _started(script, cache)

        def call():
            child.stdin.write(b"\n")
            assert child.stdout.readline(), "the timed code failed"

        return call

    return Entry(name, set_up, error=None, once=True)


def _interrupted(_workload):
    child = _started(LONG_SCRIPT, FOLDER / "cache")
    time.sleep(SECONDS_BEFORE_INTERRUPT)

    def call():
        child.send_signal(signal.SIGINT)
        child.stdout.readline()
        child.wait()

    return call


def limit_of(seconds: float) -> Entry:
    """A rival that stands for a time limit."""
    return Entry(f"{seconds} s", lambda _: lambda: time.sleep(seconds), error=None, once=True)


INTERRUPTED = Entry("fastkde", _interrupted, error=None, once=True)
