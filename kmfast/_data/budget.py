"""How the memory guarantee is divided among samples, bounds and copies of the rows."""

from typing import NamedTuple

from .._runtime.memory import get_memory_limit
from .._validation.arrays import MAX_CONVERTED_BYTES

BASE_BYTES = 160 * 2**20  # of the guaranteed 256 MB; the rest is for scratch space and samples
MAX_SAMPLE_VALUES = 12 * 2**20  # for every dtype, so that the dtype does not change a result
MAPPED_BYTES_PER_ROW = 64  # one vector of bounds


class MemoryBudget(NamedTuple):
    n_rows: int
    matrix_bytes: int
    is_mapped: bool = False

    def get_bound_bytes(self) -> int:
        """Return the bytes for an assigner's bounds, tables and copies together."""
        extra_bytes = self.matrix_bytes // 2
        if self.is_mapped:  # half of the file may exceed the memory: allow Yinyang's minimum
            bound_bytes = MAPPED_BYTES_PER_ROW * self.n_rows
            is_needed = BASE_BYTES / 4 < bound_bytes <= get_memory_limit() / 2
            extra_bytes = min(extra_bytes, bound_bytes) if is_needed else 0
        return BASE_BYTES + extra_bytes

    def get_copy_bytes(self, reserved_bytes: int = 0) -> int:
        """Return the bytes for a float32 or 8-bit copy, which must be smaller than a memory map."""
        available = self.get_bound_bytes() - reserved_bytes
        if self.is_mapped:
            return min(available, max(self.matrix_bytes // 2, MAX_CONVERTED_BYTES))
        return available

    def get_group_table_bytes(self) -> int:
        """Return the bytes for all threads' block-max tables."""
        return (BASE_BYTES + self.matrix_bytes) // 2

    def get_max_rows(self, bytes_per_row: int, extra_bytes: int) -> int:
        """Return how many rows may each hold `bytes_per_row`, with `extra_bytes` from the
        guarantee's terms per row and per center. It does not depend on how X is stored."""
        return (BASE_BYTES + extra_bytes) // bytes_per_row


def check_algorithm_memory(algorithm: str, required_bytes: int, alternative: str) -> None:
    if required_bytes > BASE_BYTES and required_bytes > (limit := get_memory_limit()):
        raise ValueError(
            f"algorithm={algorithm!r} needs {required_bytes / 1e9:.1f} GB, but the memory limit is "
            f"{limit / 1e9:.1f} GB. {alternative!r} and 'auto' need less, and give the same result."
        )
