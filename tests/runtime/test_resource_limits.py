"""cgroup limits, read from mock directory trees, and CPU affinity under OpenMP's thread binding."""

import os
import subprocess
import sys

import pytest

from ..internals import cgroups, memory, threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux only")


def write_limits(directory, version, byte_count, quota):
    """A limit of None is written as that version's value for no limit."""
    v1_files = {
        "memory.limit_in_bytes": byte_count or 2**63 - 4096,
        "cpu.cfs_quota_us": quota or -1,
        "cpu.cfs_period_us": 100_000,
    }
    v2_files = {"memory.max": byte_count or "max", "cpu.max": f"{quota or 'max'} 100000"}
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in (v1_files if version == 1 else v2_files).items():
        (directory / name).write_text(f"{value}\n")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("mount_root", ["/", "/container"])
@pytest.mark.parametrize("limited", ["", "job", "job/step", "other"])
def test_cgroup_limits_apply_to_descendants(tmp_path, monkeypatch, version, mount_root, limited):
    mount_point = tmp_path / "mount point"
    for path in ("", "job", "job/step", "other"):
        write_limits(mount_point / path, version, None, None)
    write_limits(mount_point / limited, version, 10**8, 250_000)
    prefix, suffix = ("3:cpu,memory", "cgroup cgroup rw,cpu,memory")
    if version == 2:
        prefix, suffix = "0:", "cgroup2 cgroup2 rw"
    escaped = str(mount_point).replace(" ", r"\040")
    (tmp_path / "mountinfo").write_text(f"9 1 0:5 {mount_root} {escaped} rw shared:4 - {suffix}\n")
    (tmp_path / "cgroup").write_text(
        f"{prefix}:{mount_root.rstrip('/')}/job/step\n2:cpuset:/other\n"
    )
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 64)
    expected = (memory.get_physical_memory(), 64) if limited == "other" else (10**8, 3)
    assert (memory.get_memory_limit(), threads._count_usable_cpus.__wrapped__(0)) == expected


def test_memory_limit_without_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    assert memory.get_memory_limit() == memory.get_physical_memory()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "value", "first_import", "cpu_count"),
    [
        ("OMP_PROC_BIND", "true", "kmfast", 2),
        ("OMP_PLACES", "threads", "sklearn", 2),
        ("GOMP_CPU_AFFINITY", "{} {}", "sklearn", 2),
        ("OMP_PROC_BIND", "true", "sklearn", 1),
        ("GOMP_CPU_AFFINITY", "{} {}", "kmfast", 1),
    ],
)
def test_workers_use_the_initial_affinity(variable, value, first_import, cpu_count):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if threads.ThreadPool(None).size < 2:
        pytest.skip("needs two CPUs")
    code = f"""
import os, threading
expected = set({cpus[:cpu_count]})
os.sched_setaffinity(0, expected)
import {first_import}
from tests.internals import ThreadPool
pinned, masks, barrier = os.sched_getaffinity(0), [], threading.Barrier(2, timeout=60)
with ThreadPool(2) as pool:
    pool.run_slices(lambda _: (barrier.wait(), masks.append(os.sched_getaffinity(0))), 2, 1, 1e12)
assert masks == [expected] * 2, masks
assert ThreadPool(None).size == len(expected)
assert os.sched_getaffinity(0) == pinned
"""
    environment = os.environ | {variable: value.format(*cpus)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=120)
