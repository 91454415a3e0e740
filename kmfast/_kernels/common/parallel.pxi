# Base class of kernels whose loops run on a thread pool.
# uses: memory
from common.loop cimport *

from cpython.exc cimport PyErr_CheckSignals

cdef enum:
    MAX_SCRATCH_BYTES = 64 << 20  # for all threads of one kernel; limits the worker count
    TASKS_PER_THREAD = 8  # for load balancing


cdef int run_to_end(Loop* loop) except -1:
    cdef bint has_more = True
    while has_more:
        with nogil:
            has_more = run_until_deadline(loop)
        PyErr_CheckSignals()
    return 0


cdef class ParallelKernel(Memory):
    cdef object pool
    cdef intp n_scratch
    cdef intp max_workers  # limit from MAX_SCRATCH_BYTES, or 0 until computed
    cdef void** scratch
    cdef PendingClear* pending_clears

    cdef void* alloc_scratch(self) except? NULL:
        """Allocate one thread's scratch."""
        return NULL

    cdef void* scratch_zeros(self, intp size) except NULL:
        """Allocate a buffer that its thread zeroes on first use. Max one per `alloc_scratch`."""
        if size > 2 * HUGE_PAGE_BYTES:
            return self.lazy_zeros(size)
        self.pending_clears[self.n_scratch] = PendingClear(self.alloc_empty(size), size)
        return self.pending_clears[self.n_scratch].start

    cdef intp get_grain(self, intp size, double nanoseconds) except -1:
        """Return the items per task, for a loop whose result is independent of the grain."""
        if nanoseconds < SPIN_THRESHOLD_NS:
            return max(size, 1)
        cdef intp n_threads = self.pool.get_thread_count(nanoseconds)
        cdef intp n_tasks = max(
            TASKS_PER_THREAD * n_threads, <intp>(TASKS_PER_THREAD * nanoseconds / SIGNAL_CHECK_NS)
        )
        return max(ceil_div(size, n_tasks), 1)

    cdef int parallel_for_auto(self, Task task, intp size, double nanoseconds) except -1:
        """Call `parallel_for` with the grain from `get_grain`."""
        return self.parallel_for(task, size, self.get_grain(size, nanoseconds), nanoseconds)

    cdef int parallel_for(
        self, Task task, intp size, intp grain, double nanoseconds, intp period=0, intp split=0
    ) except -1:
        """Run `task` over range(size); `nanoseconds` is the estimated single-thread duration.

        `period` and `split` are defined in Loop, and require grain == 1."""
        cdef intp n_workers = 1
        if size > grain:
            n_workers = min(<intp>self.pool.get_thread_count(nanoseconds), ceil_div(size, grain))
        n_workers = self.add_scratch(min(n_workers, self.max_workers or n_workers))
        cdef Loop loop
        loop.task, loop.kernel, loop.scratch = task, <void*>self, self.scratch
        loop.size, loop.grain, loop.period, loop.split = size, grain, period, split
        loop.next_item, loop.done, loop.pending_clears = 0, 0, self.pending_clears
        if n_workers > 1:
            self.pool.run_loop(<uintptr_t>&loop, n_workers)
        elif nanoseconds > SPIN_THRESHOLD_NS or run_until_deadline(&loop):
            run_to_end(&loop)
        return 0

    cdef intp add_scratch(self, intp n_workers) except -1:
        """Allocate scratch for up to `n_workers`, and return the number that fit the limit."""
        cdef intp previous_bytes, worker
        cdef void** scratch = self.scratch
        cdef PendingClear* pending_clears = self.pending_clears
        if n_workers > self.n_scratch:
            self.scratch = <void**>self.alloc_empty(n_workers * sizeof(void*))
            self.pending_clears = <PendingClear*>self.alloc_zeros(n_workers * sizeof(PendingClear))
            for worker in range(self.n_scratch):
                self.scratch[worker] = scratch[worker]
                self.pending_clears[worker] = pending_clears[worker]
        while self.n_scratch < n_workers:
            previous_bytes = self.n_allocated
            self.scratch[self.n_scratch] = self.alloc_scratch()
            self.n_scratch += 1
            if not self.max_workers:
                self.max_workers = max(
                    MAX_SCRATCH_BYTES // (1 + self.n_allocated - previous_bytes), 1
                )
                n_workers = min(n_workers, self.max_workers)
        return n_workers
