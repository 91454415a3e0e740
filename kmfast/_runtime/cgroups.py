"""Linux cgroup limits, v1 and v2, on this process's cgroup and on its ancestors."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

PROCESS_DIRECTORY = Path("/proc/self")


def read_memory_limits() -> Iterator[int]:
    """Yield each memory limit in bytes."""
    for directory in _find_cgroup_directories("memory"):
        yield from _read_integers(directory, "memory.max", "memory.limit_in_bytes")


def read_cpu_limits() -> Iterator[int]:
    """Yield each CPU quota, rounded up to a number of CPUs."""
    for directory in _find_cgroup_directories("cpu"):
        values = _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(values) == 2:  # without a quota, only the period is a positive integer
            yield math.ceil(values[0] / values[1])


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories from this process's cgroup up to the mount point, for each version."""
    cgroup_paths = {}  # by file system type
    for line in _read_text(PROCESS_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = Path(path)
    mount_pattern = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    mounts = re.findall(mount_pattern, _read_text(PROCESS_DIRECTORY / "mountinfo"), re.MULTILINE)
    for root, mount_point, file_system, options in mounts:
        if file_system == "cgroup2" or controller in options.split(","):
            # A container may mount only a subtree of the hierarchy, whose path is `root`.
            cgroup, root = cgroup_paths.get(file_system, Path()), _unescape_path(root)
            relative = cgroup.relative_to(root) if cgroup.is_relative_to(root) else Path()
            yield from (_unescape_path(mount_point) / p for p in (relative, *relative.parents))


def _unescape_path(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field))


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the files' integers, without "max" and -1, which mean no limit."""
    words = (word for name in file_names for word in _read_text(directory / name).split())
    return [int(word) for word in words if word.isdecimal()]


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # another system, or a controller that is not enabled
        return ""
