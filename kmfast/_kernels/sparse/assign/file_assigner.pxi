# Labels from the inverted file: the pass over the rows, and the choice of its two thresholds.
# uses: base common/costs inverted_file matrix posting_scan
from common.loop cimport *
from common.top2 cimport *
from sparse.margins cimport *
from sparse.rows cimport *

cdef enum:
    MAX_DIRECT_CANDIDATES = 4  # above it, first detect centers disjoint from the row
    MAX_HEAD_BYTES = 24 << 20  # for the head terms' rows; a larger table misses the cache
    TUNING_ROWS = 48
    N_FLOORS = 8  # candidate floors, each half the previous
    MIN_FILTERED_PANELS = 16  # below it, scoring all panels is always faster
    # Costs in postings. A panel costs more when its adjacent panels are skipped.
    UNFILTERED_PANEL_COST = 1
    FILTERED_PANEL_COST = 2
    LIST_COST = 12  # per posting list: a mispredicted branch


cdef class FileAssigner(SparseAssigner):
    """Between passes scores[i] is row i's score for its assigned center, the row's min. So the
    unchanged centers are searched only if the row's best score has increased."""

    cdef InvertedFile file
    cdef float* scores
    cdef bint skips_unchanged, first_pass
    cdef public bint filters
    cdef intp max_heads, max_row_length
    cdef public float floor  # chosen before each pass if `filters`; -infinity for none

    def __init__(self, SparseMatrix matrix, intp k, pool, state, bint prunes):
        SparseAssigner.__init__(self, matrix, k, pool, state)
        self.file = InvertedFile(self.center_set, pool)
        self.scores = <float*>self.borrow_array(state.scores, np.float32, matrix.csr.n)
        self.skips_unchanged, self.floor = prunes, -INFINITY
        self.filters = prunes and k >= MIN_FILTERED_PANELS * W and matrix.csr.n >= 8 * TUNING_ROWS
        self.max_heads = MAX_HEAD_BYTES // (4 * self.file.index.width)
        self.max_row_length = get_max_row_length(self.rows)

    cdef void* alloc_scratch(self) except? NULL:
        cdef Scan* scan = <Scan*>self.alloc_zeros(sizeof(Scan))
        cdef intp width = self.file.index.width
        scan.index = &self.file.index
        scan.heads = <HeadTerm*>self.alloc_empty(sizeof(HeadTerm) * (self.max_row_length + 1))
        scan.rare_terms = <RareTerm*>self.alloc_empty(sizeof(RareTerm) * (self.max_row_length + 1))
        scan.scores = <float*>self.alloc_empty(4 * width)
        scan.panels = <int*>self.alloc_empty(4 * (width // W + 1))
        scan.overlaps = <uint8_t*>self.alloc_empty(width)
        return scan

    def assign_labels(self, centers):
        cdef const Index* index = &self.file.index
        cdef intp n = self.rows.n
        self.first_pass = self.state.centers is None
        self.center_set.load_centers(centers, self.state, self.skips_unchanged)
        # A term gets a dense row if its posting list would cost more than that row's panels.
        min_postings = self.state.min_head_postings or UNFILTERED_PANEL_COST * index.width // W
        self.file.build_index(min(min_postings, index.k), self.max_heads)
        if self.filters:
            self.choose_floor()
        if self.floor > -INFINITY:
            self.file.split_head_rows(self.floor)
        cdef double item_cost = estimate_cost(SEARCH_FILE, 1, self.row_length * (100 + index.width))
        self.parallel_for(
            <Task>FileAssigner.assign_range, n,
            min(<intp>(1 + 2e5 / item_cost), self.get_grain(n, n * item_cost)),
            n * item_cost,
        )
        return self.collect_counters()

    cdef int choose_floor(self) except -1:
        """Estimate the cost of N_FLOORS floors on TUNING_ROWS rows, and select the min."""
        cdef const Index* index = &self.file.index
        cdef Scan* scan = <Scan*>self.get_first_scratch()
        cdef double costs[N_FLOORS]
        cdef double panel_counts[N_FLOORS]
        cdef double unfiltered_cost = 0, best
        cdef float min_weight = 0
        cdef intp s, f, v
        with nogil:
            for v in range(min(index.n_heads, 256) * index.width):
                min_weight = min(min_weight, index.rows[v])
            memset(costs, 0, sizeof(costs))
            memset(panel_counts, 0, sizeof(panel_counts))
            for s in range(TUNING_ROWS):
                read_row(scan, get_row(self.rows, s * self.rows.n // TUNING_ROWS), self.center_set)
                add_rare_lists(scan, True)
                add_rare_lists(scan, False)
                unfiltered_cost += UNFILTERED_PANEL_COST * scan.n_heads * (index.width // W)
                estimate_floor_costs(scan, min_weight / 2, costs, panel_counts)
        scan.counters.n_products = 0
        best, self.floor = unfiltered_cost, -INFINITY
        self.state.min_head_postings = 0
        for f in range(N_FLOORS):
            if costs[f] < best and min_weight < 0:
                best, self.floor = costs[f], ldexp(min_weight / 2, -f)
                self.state.min_head_postings = <intp>(
                    LIST_COST + FILTERED_PANEL_COST * panel_counts[f] / TUNING_ROWS
                )
        return 0

    cdef void* get_first_scratch(self) except NULL:
        self.add_scratch(1)
        return self.scratch[0]

    cdef void assign_range(self, intp start, intp stop, Scan* scan) noexcept nogil:
        cdef intp i
        for i in range(start, stop):
            if self.should_abort(&scan.counters, 1):
                return
            scan.counters.n_moved += self.set_label(
                i, self.search_row(scan, get_row(self.rows, i), i)
            )

    cdef intp search_row(self, Scan* scan, Entries row, intp i) noexcept nogil:
        cdef intp assigned = -1 if self.first_pass else self.file.position[self.labels[i]]
        cdef bint is_unchanged = assigned >= scan.index.n_front
        cdef float previous_score = self.scores[i]
        if (is_unchanged and not scan.index.n_front) or row.scale == 0:
            return self.labels[i]
        read_row(scan, row, self.center_set)
        scan.top2, scan.n_panels = empty_top2(), 0
        if is_unchanged:
            scan.scores[assigned] = previous_score
            scan.top2 = make_top2(
                make_first_lane(previous_score), vf_splat(INFINITY), vi_splat(assigned)
            )
        search_partition(scan, True, assigned)
        cdef float best = vf_reduce_min(scan.top2.first)
        if scan.index.n_front < scan.index.width and not is_unchanged:
            if is_candidate(scan.tolerance, previous_score, best):
                search_partition(scan, False, assigned)
                best = vf_reduce_min(scan.top2.first)
        cdef vf limit = get_score_limit(scan.tolerance, vf_splat(best))
        cdef intp position = get_argmin(scan.top2, best)
        if count_bits(vf_le(scan.top2.first, limit)) > 1 or vf_le(scan.top2.second, limit):
            position = self.refine_exact(scan, row, assigned if is_unchanged else -1, limit)
            best = scan.scores[position]
        self.scores[i] = best
        return self.file.center_indices[position]

    cdef intp refine_exact(self, Scan* scan, Entries row, intp assigned, vf limit) noexcept nogil:
        """Return the exact nearest center's position, among `assigned` and scores <= `limit`."""
        cdef const int* center_indices = self.file.center_indices
        cdef Nearest nearest = make_empty_nearest()
        cdef intp p, position, n_reranked = 0
        cdef unsigned candidates
        for p in range(scan.n_panels):
            n_reranked += count_bits(vf_le(vf_load(scan.scores + scan.panels[p]), limit))
        cdef bint marked = n_reranked > MAX_DIRECT_CANDIDATES
        if marked:
            mark_overlaps(scan)
        if assigned >= 0:
            self.center_set.compare_exact(&nearest, row, center_indices[assigned], True)
        for p in range(scan.n_panels):
            candidates = vf_le(vf_load(scan.scores + scan.panels[p]), limit)
            candidates &= make_lane_mask(scan.index.k - scan.panels[p])
            while candidates:
                position = scan.panels[p] + first_bit(candidates)
                candidates &= candidates - 1
                self.center_set.compare_exact(
                    &nearest, row, center_indices[position], not marked or scan.overlaps[position]
                )
        scan.counters.n_measured += nearest.n_measured
        return self.file.position[nearest.center]


cdef inline vf make_first_lane(float score) noexcept nogil:
    cdef float lanes[W]
    fill_floats(lanes, W, INFINITY)
    lanes[0] = score
    return vf_load(lanes)


cdef void estimate_floor_costs(
    Scan* scan, float first_floor, double* costs, double* panel_counts
) noexcept nogil:
    """Add the row's search cost under each floor to `costs`. Requires `add_rare_lists` first."""
    cdef intp v, h, f, n_panels = scan.index.width // W
    cdef intp n_listed[N_FLOORS]
    cdef intp n_candidates[N_FLOORS]
    cdef vf bounds[N_FLOORS]
    cdef vf weights, value, floor, total, best = vf_splat(INFINITY)
    for v in range(n_panels):
        total = vf_load(scan.scores + v * W)
        for h in range(scan.n_heads):
            total = vf_fma(vf_load(scan.heads[h].row + v * W), vf_splat(scan.heads[h].value), total)
        best = vf_min(best, total)
    best = vf_splat(vf_reduce_min(best))
    memset(n_listed, 0, sizeof(n_listed))
    memset(n_candidates, 0, sizeof(n_candidates))
    for v in range(n_panels):
        for f in range(N_FLOORS):
            bounds[f] = vf_load(scan.scores + v * W)
        for h in range(scan.n_heads):
            weights, value = vf_load(scan.heads[h].row + v * W), vf_splat(scan.heads[h].value)
            for f in range(N_FLOORS):
                floor = vf_splat(first_floor / (1 << f))
                n_listed[f] += count_bits(vf_le(weights, floor))
                bounds[f] = vf_fma(vf_min(weights, floor), vf_abs(value), bounds[f])
        for f in range(N_FLOORS):
            n_candidates[f] += vf_le(bounds[f], best) != 0
    for f in range(N_FLOORS):
        panel_counts[f] += n_candidates[f] + 1
        costs[f] += n_listed[f] + n_panels + scan.n_heads * (
            LIST_COST + FILTERED_PANEL_COST * (n_candidates[f] + 1)
        )
