"""The memory limit of this process."""

import ctypes
import os
import sys

from .cgroups import read_memory_limits


def get_physical_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its size, then the physical bytes
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def get_memory_limit() -> int:
    """Return the physical memory in bytes, or the lowest cgroup limit if that is less."""
    return min([get_physical_memory(), *read_memory_limits()])
