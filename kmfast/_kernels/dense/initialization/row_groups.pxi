# Parallel passes over the row lists of the large-k initialization; NumPy's are single-threaded.
# uses: common/costs common/memory common/parallel
from common.loop cimport *


cdef class GroupTotals(ParallelKernel):
    cdef const int64_t* starts
    cdef const int64_t* row_indices
    cdef const float* values
    cdef const double* weights
    cdef double* out

    def __init__(self, pool):
        self.pool = pool

    def sum_groups(self, starts, row_indices, values, weights):
        """For each group of `row_indices`, return the sum of `values` times the row weights."""
        out = np.empty(len(starts) - 1)
        self.starts = <int64_t*>self.borrow_array(starts, np.int64)
        self.row_indices = <int64_t*>self.borrow_array(row_indices, np.int64, starts[len(out)])
        self.values = <float*>self.borrow_array(values, np.float32, len(row_indices))
        self.weights = <double*>self.borrow_array(weights, np.float64)
        self.out = <double*>get_address(out)
        self.parallel_for_auto(
            <Task>GroupTotals.sum_group_range, len(out), estimate_cost(SORT, len(row_indices), 0)
        )
        return out

    cdef void sum_group_range(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp group, m
        cdef double total
        for group in range(start, stop):
            total = 0
            for m in range(self.starts[group], self.starts[group + 1]):
                total += self.values[m] * (self.weights[self.row_indices[m]] if self.weights else 1)
            self.out[group] = total


cdef class StratifiedBatcher(ParallelKernel):
    cdef const int64_t* row_indices
    cdef const int64_t* rotations
    cdef const int64_t* offsets
    cdef int64_t* out
    cdef intp n, n_batches

    def __init__(self, pool):
        self.pool = pool

    def make_batches(self, row_indices, rotations, intp n_batches):
        """Return `row_indices` ordered by batch, and the batch offsets.

        Run r of `n_batches` rows contributes its row (b + rotations[r]) % n_batches to batch b.
        """
        self.n, self.n_batches, out = len(row_indices), n_batches, np.empty_like(row_indices)
        self.row_indices = <int64_t*>self.borrow_array(row_indices, np.int64)
        self.out = <int64_t*>get_address(out)
        self.rotations = <int64_t*>self.borrow_array(
            rotations, np.int64, ceil_div(self.n, n_batches)
        )
        last_run = (np.arange(n_batches) + rotations[len(rotations) - 1]) % n_batches
        offsets = np.append(0, (self.n // n_batches + (last_run < self.n % n_batches)).cumsum())
        self.offsets = <int64_t*>self.borrow_array(offsets, np.int64)
        self.parallel_for_auto(
            <Task>StratifiedBatcher.scatter_runs, len(rotations), estimate_cost(SORT, 2 * self.n, 0)
        )
        return out, offsets

    cdef void scatter_runs(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp batch, run, index, n_batches = self.n_batches
        for batch in range(n_batches):
            for run in range(start, stop):
                index = batch + self.rotations[run]
                index += run * n_batches - (n_batches if index >= n_batches else 0)
                if index < self.n:
                    self.out[self.offsets[batch] + run] = self.row_indices[index]
