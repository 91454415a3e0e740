# One row's search of the inverted file.
# uses: base centers inverted_file
from common.top2 cimport *
from sparse.margins cimport *
from sparse.rows cimport *

cdef enum:
    TILE_PANELS = 8  # panels whose sums stay in registers

cdef struct HeadTerm:
    const float* row
    float value
    int head_index

cdef struct RareTerm:
    const Term* term
    float value

cdef struct Scan:
    Counters counters
    const Index* index
    HeadTerm* heads
    RareTerm* rare_terms
    intp n_heads, n_rare_terms
    Tolerance tolerance
    float margin  # max decrease of a score by region 3
    float* scores  # by position
    int* panels  # the first positions of the scored panels
    intp n_panels
    Top2 top2
    uint8_t* overlaps


cdef inline void read_row(Scan* scan, Entries row, SparseCenters center_set) noexcept nogil:
    """Partition the row's terms into head and rare terms, and prefetch their index entries."""
    cdef Index index = scan.index[0]
    cdef Csr csr = row.csr[0]
    cdef const Term* term
    cdef HeadTerm* heads = scan.heads
    cdef RareTerm* rare_terms = scan.rare_terms
    cdef intp p, n_heads = 0, n_rare_terms = 0, last = csr.size - 1
    cdef double exact, norm = 0, scale = center_set.f32_scale
    cdef float value, margin = 0
    row.csr = &csr
    for p in range(row.start, row.stop):
        prefetch(index.terms + get_term(row, min(p + PREFETCH_ENTRIES, last)))
        term, exact = index.terms + get_term(row, p), get_value(row, p) * scale
        norm += exact * exact
        value = exact
        heads[n_heads].row = index.rows + max(term.head, 0) * index.width
        heads[n_heads].value, heads[n_heads].head_index = value, term.head
        rare_terms[n_rare_terms].term, rare_terms[n_rare_terms].value = term, value
        n_heads += term.head >= 0
        n_rare_terms += term[1].start > term.start
    for p in range(n_rare_terms):
        term = rare_terms[p].term
        prefetch_bytes(index.postings + term.start, sizeof(Posting) * (term[1].start - term.start))
    scan.tolerance = make_tolerance(
        vf_splat((row.stop - row.start) * (1 + (index.floor > -INFINITY))), vf_splat(norm),
        center_set.max_norm,
    )
    if index.floor > -INFINITY:
        for p in range(n_heads):
            value = heads[p].value
            margin -= value * (index.floor if value > 0 else index.max_weights[heads[p].head_index])
    scan.n_heads, scan.n_rare_terms = n_heads, n_rare_terms
    scan.margin = margin * (1 + 2 * vf_first_lane(scan.tolerance.gamma))


cdef inline intp add_postings(
    float* scores, const Posting* postings, const Term* term, float value, bint front
) noexcept nogil:
    cdef intp p, middle = term.start + term.n_front
    cdef intp start = term.start if front else middle, stop = middle if front else term[1].start
    for p in range(start, stop):
        scores[postings[p].position] += value * postings[p].weight
    return stop - start


cdef inline void add_rare_lists(Scan* scan, bint front) noexcept nogil:
    cdef const Index* index = scan.index
    cdef intp i, count = 0
    cdef intp start = 0 if front else index.n_front, stop = index.n_front if front else index.width
    memcpy(scan.scores + start, index.norms + start, 4 * (stop - start))
    for i in range(scan.n_rare_terms):
        count += add_postings(
            scan.scores, index.postings, scan.rare_terms[i].term, scan.rare_terms[i].value, front
        )
    scan.counters.n_products += count


cdef inline void score_tile(Scan* scan, const int* panels, intp count) noexcept nogil:
    """Add region 3 to the scores of up to TILE_PANELS panels."""
    cdef vf sums[TILE_PANELS]
    cdef vf value
    cdef const float* row
    cdef Top2 top2 = scan.top2
    cdef intp h, p
    for p in range(count):
        sums[p] = vf_load(scan.scores + panels[p])
    for h in range(scan.n_heads):
        row, value = scan.heads[h].row, vf_splat(scan.heads[h].value)
        for p in range(count):
            sums[p] = vf_fma(vf_load(row + panels[p]), value, sums[p])
    for p in range(count):
        top2 = top2_update(top2, sums[p], vi_splat(panels[p]) + vi_lanes())
    for p in range(count):
        vf_store(scan.scores + panels[p], sums[p])
    scan.top2 = top2


cdef void score_panels(Scan* scan, intp stop) noexcept nogil:
    """Score scan.panels[scan.n_panels:stop]."""
    cdef const int* panels = scan.panels + scan.n_panels
    cdef intp n_remaining = stop - scan.n_panels
    scan.n_panels = stop
    scan.counters.n_distances += n_remaining * W
    scan.counters.n_products += n_remaining * W * scan.n_heads
    # Constant counts, so that each tile is unrolled into registers.
    while n_remaining >= TILE_PANELS:
        score_tile(scan, panels, TILE_PANELS)
        panels += TILE_PANELS
        n_remaining -= TILE_PANELS
    if n_remaining & 4:
        score_tile(scan, panels, 4)
        panels += 4
    if n_remaining & 3 == 3:
        score_tile(scan, panels, 3)
    elif n_remaining & 2:
        score_tile(scan, panels, 2)
    elif n_remaining & 1:
        score_tile(scan, panels, 1)


cdef void search_partition(Scan* scan, bint front, intp assigned) noexcept nogil:
    """Score the front or the remaining centers, skipping panels whose bounds exceed the limit."""
    cdef const Index* index = scan.index
    cdef intp start = 0 if front else index.n_front, stop = index.n_front if front else index.width
    cdef intp h, v, count = scan.n_panels
    if start == stop:
        return
    add_rare_lists(scan, front)
    if index.floor == -INFINITY:
        for v in range(start // W, stop // W):
            scan.panels[count] = v * W
            count += 1
        score_panels(scan, count)
        return
    for h in range(scan.n_heads):
        scan.counters.n_products += add_postings(
            scan.scores, index.head_postings, index.head_terms + scan.heads[h].head_index,
            scan.heads[h].value, front,
        )
    # For an upper bound, first score the panel of `assigned`, or else of the min partial score.
    cdef Top2 partial = empty_top2()
    if not start <= assigned < stop:
        for v in range(start // W, stop // W):
            partial = top2_update(partial, vf_load(scan.scores + v * W), vi_splat(v * W))
        assigned = get_argmin(partial, vf_reduce_min(partial.first))
    assigned = assigned // W * W
    scan.panels[count] = assigned
    count += 1
    score_panels(scan, count)
    cdef vf limit = get_score_limit(scan.tolerance, vf_splat(vf_reduce_min(scan.top2.first)))
    limit = limit + vf_splat(scan.margin)
    for v in range(start // W, stop // W):
        scan.panels[count] = v * W
        count += (vf_le(vf_load(scan.scores + v * W), limit) != 0) & (v * W != assigned)
    score_panels(scan, count)


cdef void mark_overlaps(Scan* scan) noexcept nogil:
    """Mark the centers that share a term with the row."""
    cdef const Index* index = scan.index
    cdef const Term* term
    cdef intp i, p
    memset(scan.overlaps, 0, index.width)
    for i in range(scan.n_rare_terms):
        term = scan.rare_terms[i].term
        for p in range(term.start, term[1].start):
            scan.overlaps[index.postings[p].position] = 1
    for i in range(scan.n_heads):
        for p in range(index.k):
            scan.overlaps[p] |= scan.heads[i].row[p] != 0
