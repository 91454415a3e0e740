# A pool's worker threads. Each sleeps on its own lock, and takes the GIL only for a Python task.
# uses: parallel
from common.loop cimport *

from libc.stdlib cimport calloc, free

cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    int PyThread_acquire_lock(PyThread_type_lock lock, bint waits)
    void PyThread_release_lock(PyThread_type_lock lock)
    unsigned long PyThread_start_new_thread(void (*run)(void*) noexcept nogil, void* argument)

cdef extern from "system.h" nogil:
    void sleep_briefly()
    int get_process_id()
    long get_thread_id()
    bint is_thread_alive(long thread_id)

cdef enum:
    FAN_OUT = 4  # workers that each thread wakes, since waking one takes microseconds
    LOOP_OPEN = 1 << 30
    JOIN_SPIN_NS = 100_000

cdef struct Worker:
    PoolState* pool
    intp index
    PyThread_type_lock wake_lock  # released only between a signal and the worker's wakeup
    uint64_t is_signaled
    long thread_id

cdef struct PoolState:
    Worker* workers  # the first is the caller, which sleeps until the last worker leaves a loop
    intp size
    Loop* loop
    intp n_workers
    # The number of workers in the loop, plus LOOP_OPEN while more may enter. A worker that wakes
    # after the loop has closed does not enter, so the caller never waits for it.
    uint64_t n_active
    uint64_t is_shut_down
    int64_t n_started
    int64_t n_finished
    int process_id


cdef inline uint64_t add_shared(uint64_t* count, int64_t change) noexcept nogil:
    """Return the new count. Like every compare-and-swap here, this is a full memory barrier."""
    cdef uint64_t old = load_shared(count)
    while not swap_if_same(count, old, old + change):
        old = load_shared(count)
    return old + change


cdef void signal_workers(PoolState* pool, intp start, intp stop) noexcept nogil:
    cdef intp index
    for index in range(start, stop):
        if swap_if_same(&pool.workers[index].is_signaled, 0, 1):
            PyThread_release_lock(pool.workers[index].wake_lock)


cdef void wait_for_signal(Worker* worker) noexcept nogil:
    PyThread_acquire_lock(worker.wake_lock, True)
    swap_if_same(&worker.is_signaled, 1, 0)


cdef inline void wake_children(PoolState* pool, intp index) noexcept nogil:
    signal_workers(pool, FAN_OUT * index + 1, min(FAN_OUT * (index + 1) + 1, pool.n_workers))


cdef bint enter_loop(PoolState* pool) noexcept nogil:
    cdef uint64_t n_active = load_shared(&pool.n_active)
    while n_active & LOOP_OPEN and not swap_if_same(&pool.n_active, n_active, n_active + 1):
        n_active = load_shared(&pool.n_active)
    return n_active & LOOP_OPEN != 0


cdef void run_worker(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef PoolState* pool = worker.pool
    while not load_shared(&pool.is_shut_down):
        if enter_loop(pool):
            wake_children(pool, worker.index)
            while worker.index < pool.n_workers and run_next(pool.loop, worker.index):
                pass
            if not add_shared(&pool.n_active, -1):
                signal_workers(pool, 0, 1)
        wait_for_signal(worker)
    worker.thread_id = get_thread_id()
    count_done(&pool.n_finished)


cdef void join_workers(PoolState* pool) noexcept nogil:
    """Stop the worker threads, wait until they have exited, and free their locks."""
    cdef intp index
    cdef int64_t spin_deadline = now() + JOIN_SPIN_NS
    add_shared(&pool.is_shut_down, 1)
    signal_workers(pool, 1, pool.size)
    for index in range(pool.size):
        while (
            load_done(&pool.n_finished) < pool.n_started
            or is_thread_alive(pool.workers[index].thread_id)  # 0 is no thread's id
        ):
            if now() > spin_deadline:  # on a loaded machine, a yield would cost a whole time slice
                sleep_briefly()
        PyThread_free_lock(pool.workers[index].wake_lock)


cdef void wait_for_workers(PoolState* pool) noexcept nogil:
    """Spin first: the last tasks often end sooner than this thread could sleep and wake."""
    cdef int64_t deadline = now() + 4 * SPIN_THRESHOLD_NS
    while not load_shared(&pool.workers.is_signaled) and now() < deadline:
        pass
    wait_for_signal(pool.workers)


cdef class WorkerPool:
    """Threads that start when a loop first needs them, and exit when this object is freed."""

    cdef PoolState* pool
    cdef intp max_size  # including the caller

    def __cinit__(self, intp max_size):
        self.max_size = max_size
        self.pool = <PoolState*>calloc(1, sizeof(PoolState) + max_size * sizeof(Worker))
        if not self.pool:
            raise MemoryError
        self.pool.workers, self.pool.process_id = <Worker*>(self.pool + 1), get_process_id()

    def __dealloc__(self):
        if self.pool and self.pool.process_id == get_process_id():  # a forked child has no workers
            with nogil:
                join_workers(self.pool)
        free(self.pool)

    cdef void add_thread(self) noexcept:
        """Start a worker. If lock or thread creation fails, lower `max_size` to match."""
        cdef PoolState* pool = self.pool
        cdef Worker* worker = pool.workers + pool.size
        worker[0] = Worker(pool, pool.size, PyThread_allocate_lock(), 0, 0)
        if not worker.wake_lock:
            self.max_size = pool.size
            return
        PyThread_acquire_lock(worker.wake_lock, True)
        pool.size += 1
        if worker.index:
            if PyThread_start_new_thread(run_worker, worker) == <unsigned long>-1:
                self.max_size = worker.index
            else:
                pool.n_started += 1

    def run_loop(self, uintptr_t loop_address, intp n_workers):
        """On return, even by an exception, no worker is inside the loop."""
        cdef PoolState* pool = self.pool
        if load_shared(&pool.n_active):  # a nested loop, started by a task
            run_to_end(<Loop*>loop_address)
            return
        while pool.size < min(n_workers, self.max_size):
            self.add_thread()
        pool.loop, pool.n_workers = <Loop*>loop_address, min(n_workers, self.max_size)
        add_shared(&pool.n_active, LOOP_OPEN)
        wake_children(pool, 0)
        try:
            run_to_end(pool.loop)
        finally:
            cancel_loop(pool.loop)
            if add_shared(&pool.n_active, -LOOP_OPEN):
                with nogil:
                    wait_for_workers(pool)


cdef class PythonTaskRunner(ParallelKernel):
    """Calls a function on slices of a range. An exception cancels the remaining slices."""

    cdef object function
    cdef list errors

    def __init__(self, pool):
        self.pool = pool

    def run_slices(self, function, intp n, intp step, double nanoseconds):
        self.function, self.errors = function, []
        self.parallel_for(<Task>PythonTaskRunner.call_function, n, step, nanoseconds)
        if self.errors:
            del self.errors[1:]
            raise self.errors.pop()  # avoids a reference cycle through the traceback

    cdef void call_function(self, intp start, intp stop, void* _) noexcept nogil:
        with gil:
            try:
                if not self.errors:
                    self.function(slice(start, stop))
            except BaseException as error:
                self.errors.append(error)
