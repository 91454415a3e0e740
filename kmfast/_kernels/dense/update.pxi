# The update step of all dense algorithms: float64 sums, updated by the reassigned rows.
#
# A task is one part of the rows for one group of clusters. Small k gives many parts; otherwise the
# rows are first sorted by group. Parts depend only on the input, and a task adds its rows in index
# order, so the sums do not depend on the thread count.
# uses: base common/costs common/group_by common/parallel matrix
from common.loop cimport *
from common.result_blocks cimport *
from common.sum_error cimport *
from dense.block cimport *

cdef enum:
    MIN_BUFFERED_EVENTS = 512  # buffered so that their rows can be prefetched

cdef struct Event:
    int row  # relative to `slice_start`
    int cluster  # ~cluster if the row is removed

cdef struct Totals:
    double* sums
    SumStats* sum_stats


cdef class Sums(ParallelKernel):
    """Each cluster's weighted sum of rows. A thread's scratch is a list of events."""

    cdef DenseMatrix matrix
    cdef const DenseRows* rows
    cdef MoveLog log  # without entries, the events are the rows of the stale clusters
    cdef uint8_t* is_stale
    cdef intp k, width
    cdef Totals totals, parts  # part 0 accumulates directly into `totals`
    cdef intp slice_start, slice_stop, n_parts, n_groups, part_capacity
    cdef uint64_t group_factor
    cdef CountingSort group_sort

    def __init__(self, DenseMatrix matrix, pool, state):
        cdef intp k = len(state.totals)
        self.matrix, self.rows, self.k, self.pool = matrix, &matrix.rows, k, pool
        self.width = round_up(matrix.rows.d, 8)
        self.totals = Totals(
            <double*>self.borrow_array(state.totals, np.float64, k * self.width),
            <SumStats*>self.borrow_array(state.sum_stats, np.float64, k * SUM_STATS_SIZE),
        )
        self.is_stale, self.part_capacity = <uint8_t*>self.alloc_empty(k), 1

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_empty(
            sizeof(Event) * (2 * min(self.rows.n, <intp>MAX_BLOCK_ROWS) + MIN_BUFFERED_EVENTS)
        )

    def build_sums(self, labels):
        """Recompute all sums from `labels`."""
        memset(self.is_stale, True, self.k)
        self.rebuild_stale(
            <const int*>self.borrow_array(labels, np.int32, self.rows.n), self.rows.n
        )

    def apply_moves(self, DenseAssigner source):
        """Apply the moves of the source's last pass."""
        cdef intp j, n_moved = 0, n_stale = 0
        self.log = source.log
        for j in range(self.log.n_blocks):
            n_moved += self.log.counts[j]
        self.apply_events(2 * n_moved, estimate_cost(MOVE, 2 * n_moved, self.rows.d))
        for j in range(self.k):
            if self.totals.sum_stats[j].count == 0:
                self.clear_cluster(j)
            self.is_stale[j] = needs_rebuild(self.totals.sum_stats + j)
            n_stale += self.is_stale[j] * <intp>self.totals.sum_stats[j].count
        if n_stale:
            self.rebuild_stale(self.log.labels, n_stale)

    cdef void clear_cluster(self, intp j) noexcept nogil:
        if self.totals.sum_stats[j].weight[0]:  # else no row has been added
            memset(self.totals.sums + j * self.width, 0, 8 * self.width)
            memset(self.totals.sum_stats + j, 0, sizeof(SumStats))

    cdef int rebuild_stale(self, const int* labels, intp n_rows) except -1:
        cdef intp j
        for j in range(self.k):
            if self.is_stale[j]:
                self.clear_cluster(j)
        self.log = MoveLog(labels, NULL, NULL, LABEL_BLOCK, 0)
        return self.apply_events(n_rows, estimate_cost(ADD, n_rows, self.rows.d) + self.rows.n)

    cdef int apply_events(self, intp n_events, double cost) except -1:
        cdef intp s, n = self.rows.n, size = self.rows.d + ROW_VALUES
        cdef intp n_slices = max(ceil_div(n_events * size, SLICE_VALUES), ceil_div(n, 1 << 30))
        if not self.log.entries:
            n_slices = max(n_slices, ceil_div(n * ROW_VALUES, SLICE_VALUES))
        cdef intp part_bytes = self.k * (8 * self.width + sizeof(SumStats))
        cdef intp n_threads = self.pool.get_thread_count(cost / n_slices)
        self.n_parts = n_events // n_slices // max(PART_ROWS * self.k, PART_VALUES // size)
        self.n_parts = max(min(self.n_parts, PARTS_BYTES // part_bytes), 1)
        if self.n_parts > self.part_capacity:
            self.part_capacity = min(2 * self.n_parts, PARTS_BYTES // part_bytes)
            self.parts.sums = <double*>self.alloc_empty(
                8 * self.k * self.width * self.part_capacity
            )
            self.parts.sum_stats = <SumStats*>self.alloc_empty(
                sizeof(SumStats) * self.k * self.part_capacity
            )
        self.n_groups = min(ceil_div(3 * n_threads - 2, self.n_parts), self.k)
        self.group_factor = (<uint64_t>self.n_groups << 32) // self.k
        for s in range(n_slices):
            self.slice_start, self.slice_stop = s * n // n_slices, (s + 1) * n // n_slices
            if self.n_groups > 1:
                self.sort_events((n_events if self.log.entries else n) // n_slices)
            self.parallel_for(<Task>Sums.add_part, self.n_parts * self.n_groups, 1, cost / n_slices)
            if self.n_parts > 1:
                self.parallel_for_auto(
                    <Task>Sums.reduce_parts, self.k, estimate_cost(COPY, self.n_parts, part_bytes)
                )
        self.group_sort = None
        return 0

    cdef int sort_events(self, intp size) except -1:
        cdef intp step = self.log.block_size
        self.group_sort = CountingSort(self.pool, 2 * step)
        return self.group_sort.sort_by_key(
            <Lister>Sums.list_groups, <void*>self,
            ceil_div(self.slice_stop, step) - self.slice_start // step,
            self.n_groups, size,
        )

    cdef inline intp get_group(self, intp cluster) noexcept nogil:
        return max(cluster, ~cluster) * self.group_factor >> 32

    cdef intp list_groups(self, intp block, Event* events, int* groups) noexcept nogil:
        block += self.slice_start // self.log.block_size
        cdef intp e, count = self.list_events(block, self.slice_start, self.slice_stop, events)
        for e in range(count):
            groups[e] = self.get_group(events[e].cluster)
        return count

    cdef intp list_events(self, intp block, intp first, intp last, Event* out) noexcept nogil:
        """Write the events of the block's rows in [first, last) to `out`; return the count."""
        cdef intp i, m, count = 0, start = block * self.log.block_size, origin = self.slice_start
        cdef const Move* moves
        cdef const int* labels = self.log.labels
        cdef const uint8_t* is_stale = self.is_stale
        cdef DenseRows rows = self.rows[0]
        if not self.log.entries:
            for i in range(max(start, first), min(start + self.log.block_size, last)):
                out[count] = Event(i - origin, labels[i])
                count += is_stale[labels[i]] & (get_weight(&rows, i) > 0)
            return count
        moves = self.log.entries + start
        if block + 4 < self.log.n_blocks:
            prefetch_bytes(moves + 4 * self.log.block_size, 2 * CACHE_LINE_BYTES)
        for m in range(self.log.counts[block]):
            i = start + moves[m].offset
            out[count] = Event(i - origin, ~moves[m].source)
            out[count + 1] = Event(i - origin, moves[m].target)
            count += 2 * ((first <= i) & (i < last))
        return count

    cdef const Event* find_event(self, intp group, intp row) noexcept nogil:
        """Return the group's first event whose row index is >= `row`."""
        cdef const Event* events = <Event*>self.group_sort.values
        cdef intp middle, low = self.group_sort.starts[group]
        cdef intp high = self.group_sort.starts[group + 1]
        while low < high:
            middle = (low + high) // 2
            if self.slice_start + events[middle].row < row:
                low = middle + 1
            else:
                high = middle
        return events + low

    cdef inline Totals get_totals(self, intp part) noexcept nogil:
        if not part:
            return self.totals
        part *= self.k
        return Totals(self.parts.sums + part * self.width, self.parts.sum_stats + part)

    cdef void add_part(self, intp task, intp _, Event* events) noexcept nogil:
        cdef intp block, j, part = task // self.n_groups, group = task % self.n_groups, count = 0
        cdef intp first = self.slice_start + part * (
            self.slice_stop - self.slice_start
        ) // self.n_parts
        cdef intp last = self.slice_start + (part + 1) * (
            self.slice_stop - self.slice_start
        ) // self.n_parts
        cdef Totals totals = self.get_totals(part)
        for j in range(self.k if part else 0):
            if self.get_group(j) == group:
                memset(totals.sums + j * self.width, 0, 8 * self.width)
                memset(totals.sum_stats + j, 0, sizeof(SumStats))
        if self.n_groups > 1:
            events = <Event*>self.find_event(group, first)
            self.add_events(events, self.find_event(group, last) - events, totals)
            return
        for block in range(first // self.log.block_size, ceil_div(last, self.log.block_size)):
            count += self.list_events(block, first, last, events + count)
            if count >= MIN_BUFFERED_EVENTS:
                self.add_events(events, count, totals)
                count = 0
        self.add_events(events, count, totals)

    cdef void reduce_parts(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp part
        cdef Totals totals
        for part in range(1, self.n_parts):
            totals = self.get_totals(part)
            add_doubles(self.totals.sums, totals.sums, start * self.width, stop * self.width)
            add_doubles(
                <double*>self.totals.sum_stats, <double*>totals.sum_stats, start * SUM_STATS_SIZE,
                stop * SUM_STATS_SIZE,
            )

    cdef void add_events(self, const Event* events, intp count, Totals totals) noexcept nogil:
        cdef DenseRows rows = self.rows[0]
        # A constant `rows.kind` lets the compiler remove the dtype branches from the loop.
        if rows.kind == FLOAT32:
            rows.kind = FLOAT32
            add_event_rows(rows, self.slice_start, events, count, totals, self.width)
        elif rows.kind == FLOAT64:
            rows.kind = FLOAT64
            add_event_rows(rows, self.slice_start, events, count, totals, self.width)
        else:
            add_event_rows(rows, self.slice_start, events, count, totals, self.width)


cdef inline void add_doubles(
    double* totals, const double* terms, intp start, intp stop
) noexcept nogil:
    cdef intp i
    for i in range(start, stop):
        totals[i] += terms[i]


cdef inline void add_event_rows(
    DenseRows rows, intp origin, const Event* events, intp count, Totals totals, intp width
) noexcept nogil:
    cdef intp e, i, j, prefetch_distance = get_prefetch_rows(&rows)
    cdef SumStats* sum_stats
    cdef bint is_removal
    cdef double weight, sign
    cdef vd size
    for e in range(-prefetch_distance, count):
        if e + prefetch_distance < count:
            prefetch_row(&rows, origin + events[e + prefetch_distance].row)
        if e >= 0:
            i, j, is_removal = origin + events[e].row, events[e].cluster, events[e].cluster < 0
            j, weight, sign = max(j, ~j), get_weight(&rows, i), 1 - 2 * is_removal
            size = add_row(get_row(&rows, i), sign * weight, totals.sums + j * width)
            sum_stats = totals.sum_stats + j
            vd_store(sum_stats.size[is_removal], vd_load(sum_stats.size[is_removal]) + size)
            sum_stats.weight[is_removal] += weight
            sum_stats.count += sign
