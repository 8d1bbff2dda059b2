"""Limits that the environment or a container puts on threads and memory."""

import math
import os

import pytest

from fastkde import KDE
from fastkde._backends.cpu import threads
from fastkde._util import limits


@pytest.mark.parametrize("setting", ["", " ", "many", "1.5"])
def test_a_thread_count_that_is_no_number_is_ignored(setting, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    cores = threads.usable_cores()
    monkeypatch.setenv("NUMBA_NUM_THREADS", setting)
    assert threads.usable_cores() == cores


@pytest.mark.parametrize(
    ("quota", "cores"), [(0.2, 1), (2.0, 2), (2.5, 3), (100.0, 64), (math.inf, 64)]
)
def test_a_cpu_quota_caps_the_threads(quota, cores, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(limits, "cpu_quota", lambda: quota)
    assert threads.usable_cores() == cores


VERSION_1_GROUPS = "5:memory:/docker/abc\n4:cpuset:/\n3:cpu,cpuacct:/docker/abc\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        pytest.param(
            "0::/\n", {"cpu.max": "150000 100000", "memory.max": "4096"}, 1.5, 4096, id="container"
        ),
        pytest.param(
            "0::/\n",
            {"cpu.max": "max 100000", "memory.max": "max"},
            math.inf,
            math.inf,
            id="no limits",
        ),
        pytest.param(
            "0::/job/step\n",
            {
                "job/cpu.max": "200000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "8192",
                "job/step/memory.max": "4096",
                "other/memory.max": "1024",
            },
            2,
            4096,
            id="nested groups",
        ),
        pytest.param(
            VERSION_1_GROUPS,
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "64",
            },
            0.5,
            64,
            id="version 1, in a container",
        ),
        pytest.param(
            VERSION_1_GROUPS,
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/docker/memory.limit_in_bytes": "64",
            },
            math.inf,
            64,
            id="version 1, on the host",
        ),
        pytest.param(None, {}, math.inf, math.inf, id="not Linux"),
    ],
)
def test_limits_are_read_from_control_groups(groups, files, cores, memory, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()}
    if groups:
        contents["proc/self/cgroup"] = groups
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.cpu_quota(tmp_path) == cores
    assert limits.memory_limit(tmp_path) == memory


def test_a_grid_beyond_the_memory_limit_is_refused(rng, monkeypatch):
    kde = KDE(rng.standard_normal((10, 2)))
    monkeypatch.setattr(limits, "memory_limit", lambda: 2**22)
    kde.grid(64)
    with pytest.raises(ValueError, match="does not fit"):
        kde.grid(1024)
