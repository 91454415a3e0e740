# Hamerly's algorithm: two bounds per row, and a scan of every center where they overlap.
# uses: packing two_bounds
from dense.block cimport *


cdef class Hamerly(TwoBounds):
    # With cached row panels, a full-block scan is faster than a gather above this fraction.
    cdef double max_pending_fraction

    cdef int init_state(self) except -1:
        # Costs in vector operations per row: a scan, relative to a bounds update and a gather.
        cdef double scan_cost = 4 + count_lane_operations(&self.packed) + self.rows.d / 2.0
        self.max_pending_fraction = (scan_cost - 6) / (scan_cost + 50 + 1.5 * self.rows.d)
        return TwoBounds.init_state(self)

    cdef void update_block(self, Block* block) noexcept nogil:
        cdef bint can_scan_block = self.row_panels.values and block.offsets == self.identity_offsets
        self.collect_pending(block)
        if can_scan_block and block.n_pending > self.max_pending_fraction * block.count:
            self.scan_rows(block, self.identity_offsets, block.count)
            return
        self.tighten_bounds(block)
        self.scan_rows(block, block.pending, block.n_pending)
