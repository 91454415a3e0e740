# From scores to labels: float32 prunes centers, and float64 compares the remaining candidates.
# uses: exact packing
from common.top2 cimport *
from dense.batch cimport *


cdef inline intp get_position(const Batch* batch, intp r, intp score_index) noexcept nogil:
    """Return the packed position of the center for row r's `score_index`."""
    if not batch.slot_panel:
        return score_index
    cdef intp panel = batch.slot_panel[batch.first_slot[r] + <size_t>score_index // W]
    return panel * W + <size_t>score_index % W


cdef inline int get_label(const Batch* batch, intp r) noexcept nogil:
    return batch.packed.center_indices[get_position(batch, r, batch.winners[r])]


cdef inline unsigned store_bounds(
    Batch* batch, intp start, Top2 best, vf norms, vf margin
) noexcept nogil:
    """Store W rows' argmin indices and bounds from `best`. Return a mask of the ambiguous rows."""
    cdef const PackedCenters* packed = batch.packed
    cdef float max_norm = (
        MAX_UNCLAMPED_DISTANCE * MAX_UNCLAMPED_DISTANCE if packed.affine.clamps else MAX_NORM
    )
    batch.out_of_range |= vf_le(norms, vf_splat(max_norm)) != make_lane_mask(W)
    margin = (margin + vf_splat(packed.margin)) * vf_splat(ROUND_UP)
    cdef vf upper = get_upper_bounds(packed, best.first, norms, margin)
    cdef vf lower = get_lower_bounds(best.second, margin)
    vi_store(batch.winners + start, best.index)
    vf_store(batch.upper + start, upper)
    vf_store(batch.lower + start, lower)
    return vf_le(lower, upper)


cdef void argmin_with_bounds(Batch* batch, const DenseRows* rows) noexcept nogil:
    """Find each row's nearest center among those scored, and bounds on the distances."""
    cdef const PackedCenters* packed = batch.packed
    cdef Top2 row_top2[W]
    cdef Top2 best
    cdef vf stats[4]
    cdef unsigned ambiguous
    cdef vi score_indices
    cdef intp group, start, lane, r, slot, n_ambiguous = 0
    for group in range(ceil_div(batch.count, W)):
        start = group * W
        for lane in range(W):
            r = min(start + lane, batch.count - 1)
            slot = batch.first_slot[r]
            score_indices = vi_lanes()
            best = make_top2(vf_load(batch.scores + slot * W), vf_splat(INFINITY), score_indices)
            for slot in range(slot + 1, batch.first_slot[r + 1]):
                score_indices = score_indices + vi_splat(W)
                best = top2_update(best, vf_load(batch.scores + slot * W), score_indices)
            row_top2[lane] = best
        best = fold_top2(row_top2)
        load_fields(batch.stats + start, stats)
        ambiguous = store_bounds(batch, start, best, stats[0], stats[1])
        n_ambiguous = append_lanes(
            batch.ambiguous, n_ambiguous, start, ambiguous & make_lane_mask(batch.count - start)
        )
    cdef intp prefetch_distance = get_prefetch_rows(rows)
    for r in range(-prefetch_distance, n_ambiguous):
        if r + prefetch_distance < n_ambiguous:
            prefetch_row(rows, batch.rows[batch.ambiguous[r + prefetch_distance]])
            prefetch_row(packed.stored, get_label(batch, batch.ambiguous[r + prefetch_distance]))
        if r >= 0 and (
            not batch.defers_zero_weights or get_weight(rows, batch.rows[batch.ambiguous[r]])
        ):
            refine_exact(batch, batch.ambiguous[r], get_row(rows, batch.rows[batch.ambiguous[r]]))


cdef void refine_exact(Batch* batch, intp r, Row row) noexcept nogil:
    """Label row r in float64. Raise its scores to match, which tightens the lower bounds."""
    if row.scale == 0:  # a zero row under cosine ties everywhere, and its label is fixed
        return
    cdef const PackedCenters* packed = batch.packed
    cdef float* scores = get_scores(batch, r)
    cdef float margin = get_margin(batch, r), distance
    cdef intp word, slot, score_index, position, center
    cdef intp n_slots = batch.first_slot[r + 1] - batch.first_slot[r]
    cdef intp initial_index = batch.winners[r], best_index = initial_index
    cdef intp best = get_label(batch, r)
    if row.kind == FLOAT32 and row.scale == 1:
        to_f64(make_unscaled_row(row, FLOAT32), batch.point)
    else:
        to_f64(row, batch.point)
    cdef double sq_distance
    cdef double best_sq_distance = compute_sq_distance(get_row(packed.stored, best), batch.point, 1)
    cdef float upper = get_upper_bound(packed, best_sq_distance)
    cdef uint64_t candidates, mask
    cdef vf max_score
    scores[initial_index] = max(scores[initial_index], upper_bound_to_score(packed, upper, margin))
    for word in range(ceil_div(n_slots * W, 64)):
        max_score, candidates = vf_splat(get_max_score(upper, margin)), 0
        for slot in range(min(n_slots - word * 64 // W, 64 // W)):
            mask = vf_le(vf_load(scores + word * 64 + slot * W), max_score)
            candidates |= mask << slot * W
        candidates &= ~(<uint64_t>(initial_index >> 6 == word) << (initial_index & 63))
        while candidates:
            score_index = word * 64 + first_bit64(candidates)
            candidates &= candidates - 1
            position = get_position(batch, r, score_index)
            if position >= packed.k:
                continue
            center = packed.center_indices[position]
            sq_distance = compute_sq_distance(get_row(packed.stored, center), batch.point, 1)
            distance = get_upper_bound(packed, sq_distance)
            scores[score_index] = upper_bound_to_score(packed, distance, margin)
            batch.n_reranked += 1
            if is_nearer(packed, row, sq_distance, center, best_sq_distance, best):
                best_index, best = score_index, center
                best_sq_distance, upper = sq_distance, distance
    scores[best_index] = INFINITY
    cdef vf min_other_scores = vf_splat(INFINITY)
    for slot in range(n_slots):
        min_other_scores = vf_min(min_other_scores, vf_load(scores + slot * W))
    batch.winners[r] = best_index
    batch.upper[r] = upper
    batch.lower[r] = get_lower_bound(vf_reduce_min(min_other_scores), margin)


cdef inline float upper_to_lower_bound(const PackedCenters* packed, float upper) noexcept nogil:
    """Return a lower bound on the distance for which `get_upper_bound` returned `upper`, which may
    have overflowed. The square of the result is finite."""
    upper = min(upper, <float>(MAX_MAGNITUDE * 4096))
    return (upper - 2 * packed.underflow) * ROUND_DOWN * ROUND_DOWN


cdef inline float upper_bound_to_score(
    const PackedCenters* packed, float upper, float margin
) noexcept nogil:
    """Return the score that `get_lower_bound` maps to a lower bound on an exact distance."""
    cdef float root = max(upper_to_lower_bound(packed, upper) + margin, <float>0)
    return root * root * ROUND_DOWN
