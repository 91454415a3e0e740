# Labels for sparse rows, one group of centers at a time (after block-max indexes).
#
# Each row is scored against its assigned center's group, which gives an upper bound, and then
# against the groups whose lower bounds are within it. Rows are first marked by group, so that a
# group's table is built once and stays in cache for all its rows.
# uses: base common/costs common/memory groups matrix term_table
from common.loop cimport *
from common.top2 cimport *
from sparse.margins cimport *
from sparse.marks cimport *
from sparse.rows cimport *

cdef enum:
    MAX_BOUND_BYTES = 24 << 20  # of the groups' term table; above it terms share lines
    MAX_MARK_BYTES = 1 << 24  # rows are processed in slabs whose marks fit this size
    BLOCK_ROWS = 8 * CACHE_LINE_BYTES  # rows whose marks for one group fill a cache line
    BATCH_ROWS = 1024

cdef struct ScoredCenter:
    float score
    int center

cdef union BestCenter:
    # A row's nearest center so far. Threads replace it atomically.
    ScoredCenter scored
    uint64_t bits

cdef struct GroupTask:
    # The rows marked in words [start, stop) of one group's bitset.
    intp group, start, stop

cdef struct GroupScratch:
    Counters counters
    GroupTable table
    BoundBatch batch


cdef class BlockMax(SparseAssigner):
    """Between passes best_centers[i] is row i's assigned center and its score, the row's min. So a
    row whose center is unchanged is scored only against the changed centers."""

    cdef Groups groups
    cdef TermTable terms
    cdef BestCenter* best_centers
    cdef uint32_t* marks  # by group, a bit for each row of the slab
    cdef intp slab_size, first, n_words
    cdef int* first_group  # by row of the slab: the group scored first, or -1
    cdef GroupTask* tasks
    cdef intp max_tasks
    cdef int* n_marked  # by group and block of rows
    cdef bint is_unlabeled  # True until the first pass has set the labels
    cdef list table_buffers

    def __init__(self, SparseMatrix matrix, intp k, pool, state, intp table_bytes):
        self.is_unlabeled = not state.passes
        SparseAssigner.__init__(self, matrix, k, pool, state)
        cdef intp max_groups = ceil_div(k, GROUP_SIZE) + 1
        cdef intp max_bytes = min(<intp>MAX_BOUND_BYTES, 32 * matrix.csr.size + 4096)
        max_bytes *= k > GROUP_SIZE
        self.groups = Groups(self.center_set, matrix.csr.inverse_norms != NULL)
        self.table_buffers = []
        self.terms = TermTable(self.center_set, max_groups, GROUP_SIZE, max_bytes, pool)
        self.best_centers = <BestCenter*>self.borrow_array(
            state.best_centers, np.uint64, matrix.csr.n
        )
        self.max_workers = max(
            table_bytes // (CACHE_LINE_BYTES * min(matrix.csr.d, matrix.csr.size + 1)), 1
        )
        self.slab_size = round_up(min(matrix.csr.n, 8 * MAX_MARK_BYTES // max_groups), BLOCK_ROWS)
        self.marks = <uint32_t*>self.alloc_empty(max_groups * self.slab_size // 8)
        self.n_marked = <int*>self.alloc_empty(4 * max_groups * (self.slab_size // BLOCK_ROWS))
        self.first_group = <int*>self.alloc_empty(4 * self.slab_size)
        self.max_tasks = 2 * max_groups + self.slab_size // BLOCK_ROWS
        self.tasks = <GroupTask*>self.alloc_empty(sizeof(GroupTask) * self.max_tasks)

    cdef void* alloc_scratch(self) except? NULL:
        cdef GroupScratch* scratch = <GroupScratch*>self.alloc_zeros(sizeof(GroupScratch))
        scratch.table.slots = <int*>self.scratch_zeros(4 * self.rows.d)
        scratch.batch.bounds = <float*>self.alloc_zeros(2 * W * self.terms.codes.stride)
        self.table_buffers.append(None)
        self.reserve_table(&scratch.table, len(self.table_buffers) - 1)
        return scratch

    cdef int reserve_table(self, GroupTable* table, intp worker) except -1:
        """Grow `table` to fit the largest group of this pass."""
        table.group = -1
        if table.capacity >= self.groups.max_lines:
            return 0
        if table.capacity:
            clear_group_table(table)
        table.capacity, table.n_lines = min(2 * self.groups.max_lines, self.rows.d + 2), 1
        self.table_buffers[worker] = np.empty(
            table.capacity * (GROUP_SIZE + 1) + CACHE_LINE_BYTES, np.float32
        )
        table.weights = <float*>align_to_cache_line(get_address(self.table_buffers[worker]))
        table.n_zeroed = 0
        table.terms = <int*>table.weights + table.capacity * GROUP_SIZE
        return 0

    def assign_labels(self, centers):
        cdef intp worker, count, n = self.rows.n
        self.center_set.load_centers(
            centers, self.state, self.center_set.k > MIN_SPLIT_GROUPS * GROUP_SIZE
        )
        self.groups.order_centers()
        cdef bint is_multigroup = self.groups.count > 1
        if is_multigroup:
            self.terms.fill_codes(self.groups.center_indices, self.groups.count)
        for worker in range(self.n_scratch):
            self.reserve_table(&(<GroupScratch*>self.scratch[worker]).table, worker)
        cdef double bound_cost = estimate_cost(
            BOUND_GROUPS, 1, self.row_length * (30 + self.groups.count)
        )
        cdef intp grain = round_up(min(self.get_grain(n, n * bound_cost), 1 << 13), BLOCK_ROWS)
        self.first, self.is_unlabeled = 0, self.is_unlabeled and is_multigroup
        while self.first < n and not self.was_aborted:
            count = min(self.slab_size, n - self.first)
            self.n_words = round_up(count, BLOCK_ROWS) // WORD_BITS
            self.parallel_for(
                <Task>BlockMax.mark_first_groups, count, grain, count * (
                    bound_cost if self.is_unlabeled else 2
                )
            )
            self.score_marked()
            if is_multigroup and not self.was_aborted:
                self.parallel_for(
                    <Task>BlockMax.mark_candidate_groups, count, grain, count * bound_cost
                )
                self.score_marked()
            self.first += count
        self.is_unlabeled = False
        self.parallel_for_auto(
            <Task>BlockMax.store_labels, n * (not self.was_aborted), estimate_cost(COPY, n, 12)
        )
        return self.collect_counters()

    cdef inline void clear_marks(self, intp start, intp stop) noexcept nogil:
        cdef intp group, size = round_up(stop - start, BLOCK_ROWS) // 8
        for group in range(self.groups.count):
            memset(self.marks + group * self.n_words + start // WORD_BITS, 0, size)

    cdef void count_marks(self, intp start, intp stop) noexcept nogil:
        cdef intp group, block, word, first
        cdef int count
        for group in range(self.groups.count):
            first = group * self.n_words * WORD_BITS // BLOCK_ROWS
            for block in range(first + start // BLOCK_ROWS, first + ceil_div(stop, BLOCK_ROWS)):
                count = 0
                for word in range(BLOCK_ROWS // WORD_BITS):
                    count += count_bits(self.marks[block * (BLOCK_ROWS // WORD_BITS) + word])
                self.n_marked[block] = count

    cdef void mark_first_groups(self, intp start, intp stop, GroupScratch* scratch) noexcept nogil:
        """Mark each row for its assigned group or, if unlabeled, the group with the min bound."""
        cdef intp block, lane, r, i, count, group
        cdef int argmins[W]
        cdef const int* group_ids = self.groups.group_ids
        self.clear_marks(start, stop)
        for block in range(ceil_div(stop - start, W)):
            r, count = start + block * W, min(stop - start - block * W, <intp>W)
            if self.is_unlabeled:
                vi_store(argmins, vi_splat(self.groups.count))
                bound_rows(
                    self.terms.codes, self.rows_f32, True, self.first + r, count, argmins,
                    &scratch.batch,
                )
                vi_store(argmins, reduce_rows_top2(
                    scratch.batch.bounds, self.terms.codes.stride >> 1,
                    ceil_div(self.groups.count, W),
                ).index)
            for lane in range(count):
                i = self.first + r + lane
                group = argmins[lane] if self.is_unlabeled else group_ids[self.labels[i]]
                self.first_group[r + lane] = -1
                if has_direction(self.rows, i) and group < self.groups.n_front:
                    self.first_group[r + lane] = group
                    self.best_centers[i].scored = ScoredCenter(INFINITY, -1)
                    set_mark(self.marks + group * self.n_words, r + lane)
        self.count_marks(start, stop)

    cdef void mark_candidate_groups(
        self, intp start, intp stop, GroupScratch* scratch
    ) noexcept nogil:
        """Mark each row for the other groups whose bounds are within its score limit."""
        cdef BoundBatch* batch = &scratch.batch
        cdef Codes codes = self.terms.codes
        cdef intp block, lane, r, i, count, width = codes.stride >> 1
        cdef int n_groups[W]
        cdef float limits[W]
        self.clear_marks(start, stop)
        fill_floats(limits, W, 0)
        for block in range(ceil_div(stop - start, W)):
            r, count = start + block * W, min(stop - start - block * W, <intp>W)
            for lane in range(count):
                i = self.first + r + lane
                n_groups[lane] = has_direction(self.rows, i) * (
                    self.groups.n_front if self.first_group[r + lane] < 0 else self.groups.count
                )
                limits[lane] = self.best_centers[i].scored.score
            bound_rows(codes, self.rows_f32, True, self.first + r, count, n_groups, batch)
            vf_store(limits, get_score_limit(
                make_tolerance(
                    vf_load(batch.lengths), vf_load(batch.norms), self.center_set.max_norm
                ),
                vf_load(limits),
            ))
            for lane in range(count):
                self.mark_row(r + lane, batch.bounds + lane * width, n_groups[lane], limits[lane])
        self.count_marks(start, stop)

    cdef inline void mark_row(
        self, intp r, const float* bounds, intp n_groups, float limit
    ) noexcept nogil:
        cdef intp word, v, first_group = self.first_group[r], n_words = self.n_words
        cdef uint32_t* marks = self.marks
        cdef vf limits = vf_splat(limit)
        cdef uint64_t candidates
        for word in range(ceil_div(n_groups, 64)):
            candidates = 0
            for v in range(ceil_div(min(n_groups - 64 * word, 64), W)):
                candidates |= <uint64_t>vf_le(vf_load(bounds + 64 * word + v * W), limits) << v * W
            candidates &= ~<uint64_t>0 >> max(64 * word + 64 - n_groups, 0)
            candidates &= ~(<uint64_t>(first_group >> 6 == word) << (first_group & 63))
            while candidates:
                set_mark(marks + (64 * word + first_bit64(candidates)) * n_words, r)
                candidates &= candidates - 1

    cdef int score_marked(self) except -1:
        """Partition the marked rows into tasks of bounded duration, and run the tasks."""
        cdef intp group, block, count, start, n_tasks = 0, total = 0, n_groups = self.groups.count
        cdef intp step = BLOCK_ROWS // WORD_BITS, n_blocks = self.n_words // step
        for block in range(n_groups * n_blocks):
            total += self.n_marked[block]
        cdef double item_cost = estimate_cost(SCORE_GROUP, 1, self.row_length)
        # Each thread loads a group's table separately; `grain` amortizes that cost.
        cdef intp grain = max(
            self.get_grain(total, total * item_cost), <intp>BLOCK_ROWS,
            <intp>(estimate_cost(SCATTER, 1, self.groups.max_lines) / item_cost),
        )
        for group in range(n_groups):
            count, start = 0, 0
            for block in range(n_blocks):
                count += self.n_marked[group * n_blocks + block]
                if count >= grain and n_tasks + n_groups < self.max_tasks:
                    self.tasks[n_tasks] = GroupTask(group, start, (block + 1) * step)
                    n_tasks, count, start = n_tasks + 1, 0, (block + 1) * step
            self.tasks[n_tasks] = GroupTask(group, start, self.n_words)
            n_tasks += count > 0
        cdef double load_cost = estimate_cost(
            SCATTER, n_groups > 1, self.center_set.center_matrix.csr.size
        )
        return self.parallel_for(
            <Task>BlockMax.run_group_task, n_tasks, 1, total * item_cost + load_cost
        )

    cdef void run_group_task(self, intp task_index, intp _, GroupScratch* scratch) noexcept nogil:
        cdef GroupTask task = self.tasks[task_index]
        cdef const uint32_t* marks = self.marks + task.group * self.n_words
        cdef int row_indices[BATCH_ROWS + BLOCK_ROWS + WORD_BITS + 3 * W]
        cdef int words[2 * W]
        cdef intp m, count
        if scratch.table.group != task.group:
            self.groups.load_group(&scratch.table, task.group)
        while task.start < task.stop:
            count = 0
            while task.start < task.stop and count < BATCH_ROWS:
                for m in range(list_nonzero_words(marks, task.start, task.start + W, words)):
                    count = append_marks(row_indices, count, marks, words[m])
                task.start += W
            for m in range(3 * W if count else 0):
                row_indices[count + m] = row_indices[count - 1]
            for m in range(ceil_div(count, W)):
                if self.should_abort(&scratch.counters, W):
                    return
                if self.rows_f32.is_native:
                    self.score_batch(
                        scratch, specialize_native(&self.rows_f32), row_indices + m * W,
                        count - m * W,
                    )
                else:
                    self.score_batch(scratch, self.rows_f32, row_indices + m * W, count - m * W)
            scratch.counters.n_distances += count * GROUP_SIZE

    cdef inline void score_batch(
        self, GroupScratch* scratch, Csr rows, const int* row_indices, intp n_remaining
    ) noexcept nogil:
        """Score W rows against the loaded group, and update their `best_centers`."""
        cdef GroupTable table = scratch.table
        cdef BoundBatch* batch = &scratch.batch
        cdef BestCenter* best_centers = self.best_centers + self.first
        cdef float scores[W * GROUP_SIZE]
        cdef float current[W]
        cdef float min_scores[W]
        cdef int argmins[W]
        cdef Entries row
        cdef intp lane, first = self.first
        for lane in range(W):
            prefetch_start(&rows, first + row_indices[lane + 2 * W])
            row = get_row(&rows, first + row_indices[lane + CSR_PREFETCH_ROWS])
            prefetch_span(&rows, row.start, max(row.stop, row.start + 1))
            prefetch(best_centers + row_indices[lane + W])
            row = get_row(&rows, first + row_indices[lane])
            row.stop = row.stop if lane < n_remaining else row.start
            batch.lengths[lane] = row.stop - row.start
            batch.norms[lane] = score_group(table, row, scores + lane * GROUP_SIZE)
            current[lane] = best_centers[row_indices[lane]].scored.score
        cdef vf lengths = vf_load(batch.lengths), norms = vf_load(batch.norms)
        cdef Tolerance tolerance = make_tolerance(lengths, norms, self.center_set.max_norm)
        cdef Top2 best = reduce_rows_top2(scores, GROUP_SIZE, GROUP_SIZE // W)
        cdef unsigned hit_mask = vf_le(best.first, get_score_limit(tolerance, vf_load(current)))
        cdef unsigned ambiguous = vf_le(best.second, get_score_limit(tolerance, best.first))
        vf_store(min_scores, best.first)
        vi_store(argmins, best.index)
        hit_mask &= make_lane_mask(n_remaining)
        while hit_mask:
            lane = first_bit(hit_mask)
            hit_mask &= hit_mask - 1
            if current[lane] == INFINITY and not ambiguous >> lane & 1:  # no concurrent writer
                best_centers[row_indices[lane]].scored = ScoredCenter(
                    min_scores[lane], table.center_indices[argmins[lane]]
                )
            else:
                scratch.counters.n_measured += self.update_best(
                    table, first + row_indices[lane], scores + lane * GROUP_SIZE, argmins[lane],
                    batch.norms[lane],
                )

    cdef int update_best(
        self, GroupTable table, intp i, const float* scores, intp argmin, float norm
    ) noexcept nogil:
        """Replace best_centers[i] with the group's nearest center if that center is nearer. Return
        the number of exact distances computed."""
        cdef Entries row = get_row(self.rows, i)
        cdef Tolerance tolerance = make_tolerance(
            vf_splat(row.stop - row.start), vf_splat(norm), self.center_set.max_norm
        )
        cdef vf limit = vf_min(
            get_score_limit(tolerance, vf_splat(scores[argmin])), vf_splat(FLT_MAX)
        )
        cdef Nearest nearest = make_empty_nearest()
        cdef unsigned overlaps = 0, candidates = 0
        cdef intp v, lane
        for v in range(GROUP_SIZE // W):
            candidates |= vf_le(vf_load(scores + v * W), limit) << v * W
        if count_bits(candidates) > 1:
            overlaps = get_overlap_mask(table, row)
            while candidates:
                lane = first_bit(candidates)
                candidates &= candidates - 1
                if self.center_set.compare_exact(
                    &nearest, row, table.center_indices[lane], overlaps >> lane & 1
                ):
                    argmin = lane
        cdef BestCenter candidate, current
        candidate.scored = ScoredCenter(scores[argmin], table.center_indices[argmin])
        while True:
            current.bits = load_shared(&self.best_centers[i].bits)
            if not is_candidate(tolerance, candidate.scored.score, current.scored.score):
                break
            if current.scored.center >= 0 and is_candidate(
                tolerance, current.scored.score, scores[argmin]
            ):
                if nearest.center < 0:
                    self.center_set.compare_exact(&nearest, row, candidate.scored.center, True)
                if self.center_set.compare_exact(&nearest, row, current.scored.center, True):
                    break
            if swap_if_same(&self.best_centers[i].bits, current.bits, candidate.bits):
                break
        return nearest.n_measured

    cdef void store_labels(self, intp start, intp stop, GroupScratch* scratch) noexcept nogil:
        cdef intp i, n_moved = 0
        for i in range(start, stop):
            n_moved += self.set_label(i, self.best_centers[i].scored.center)
        scratch.counters.n_moved += n_moved
