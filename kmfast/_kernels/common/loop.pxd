# The shared state of a parallel loop. Each worker atomically takes the next `grain` items.
from common.base cimport *

cdef extern from "system.h" nogil:
    int64_t now()
    void yield_core()

cdef enum:
    SPIN_THRESHOLD_NS = 10000  # below it, neither sleep nor release the GIL
    SIGNAL_CHECK_NS = 50000000  # interval between signal checks

# A kernel method that processes items [start, stop) with its thread's scratch.
ctypedef void (*Task)(void* kernel, intp start, intp stop, void* scratch) noexcept nogil

cdef struct PendingClear:
    # A scratch buffer that its thread must zero before first use.
    void* start
    intp size

cdef struct Loop:
    Task task
    void* kernel
    void** scratch  # by thread, like `pending_clears`
    PendingClear* pending_clears
    intp size, grain
    # If not 0, items come in rounds of `period`, in two stages of which the first has `split`.
    # A stage starts once all items before it are done.
    intp period, split
    char padding_before[2 * CACHE_LINE_BYTES]  # prevents false sharing with the counters
    int64_t next_item, done
    char padding_after[2 * CACHE_LINE_BYTES]


cdef inline intp get_stage_start(const Loop* loop, intp item) noexcept nogil:
    cdef intp offset = item % loop.period
    return item - offset + (loop.split if offset >= loop.split else 0)


cdef inline bint run_next(Loop* loop, intp worker) noexcept nogil:
    """Run the next task; return False if none remains. Tasks are taken in order, so the tasks that
    it waits for are already running."""
    cdef intp spin_count = 0, start = fetch_add(&loop.next_item, loop.grain)
    if start >= loop.size:
        return False
    cdef intp required_done = get_stage_start(loop, start) if loop.period else 0
    while required_done and load_done(&loop.done) < required_done:
        spin_count += 1
        if spin_count > SPIN_THRESHOLD_NS:  # an earlier task's thread may need this core
            yield_core()
    if loop.pending_clears[worker].size:
        memset(loop.pending_clears[worker].start, 0, loop.pending_clears[worker].size)
        loop.pending_clears[worker].size = 0
    loop.task(loop.kernel, start, min(start + loop.grain, loop.size), loop.scratch[worker])
    if loop.period:
        count_done(&loop.done)
    return True


cdef inline bint run_until_deadline(Loop* loop) noexcept nogil:
    """Run tasks as worker 0 until none remains (False) or a signal check is due (True)."""
    cdef int64_t deadline = now() + SIGNAL_CHECK_NS
    while run_next(loop, 0):
        if now() > deadline:
            return True
    return False


cdef inline void cancel_loop(Loop* loop) noexcept nogil:
    fetch_add(&loop.next_item, loop.size)
