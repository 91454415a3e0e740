# Cross-lane operations: the two smallest scores of one row or of W rows, and transposition.
from common.base cimport *

cdef struct Top2:
    # Per lane, the two smallest scores so far and the index of the min.
    vf first, second
    vi index


cdef inline Top2 make_top2(vf first, vf second, vi index) noexcept nogil:
    cdef Top2 top2
    top2.first, top2.second, top2.index = first, second, index
    return top2


cdef inline Top2 empty_top2() noexcept nogil:
    return make_top2(vf_splat(INFINITY), vf_splat(INFINITY), vi_splat(0))


cdef inline Top2 top2_update(Top2 top2, vf scores, vi index) noexcept nogil:
    return make_top2(
        vf_min(top2.first, scores),
        vf_min(top2.second, vf_max(top2.first, scores)),
        vi_where_less(scores, top2.first, index, top2.index),
    )


cdef inline Top2 top2_merge(Top2 a, Top2 b) noexcept nogil:
    return top2_update(make_top2(a.first, vf_min(a.second, b.second), a.index), b.first, b.index)


cdef inline intp get_argmin(Top2 top2, float min_score) noexcept nogil:
    cdef int indices[W]
    vi_store(indices, top2.index)
    return indices[first_bit(vf_le(top2.first, vf_splat(min_score)))]


cdef inline Top2 merge_lanes(Top2 a, Top2 b) noexcept nogil:
    cdef Top2 evens = make_top2(
        vf_evens(a.first, b.first),
        vf_min(vf_evens(a.second, b.second), vf_odds(a.second, b.second)),
        vi_evens(a.index, b.index),
    )
    return top2_update(evens, vf_odds(a.first, b.first), vi_odds(a.index, b.index))


cdef inline Top2 merge_four_rows(const Top2* rows) noexcept nogil:
    return merge_lanes(merge_lanes(rows[0], rows[1]), merge_lanes(rows[2], rows[3]))


cdef inline Top2 fold_top2(const Top2* rows) noexcept nogil:
    """Reduce W rows: lane r of the result has the two smallest scores of all lanes of rows[r]."""
    cdef Top2 quarters[4]
    cdef intp i
    for i in range(W // 4):
        quarters[i] = merge_four_rows(rows + 4 * i)
    if W == 16:
        return merge_four_rows(quarters)
    return merge_lanes(quarters[0], quarters[W // 4 - 1]) if W == 8 else quarters[0]


cdef inline vf reduce_lane_pairs(vf a, vf b, bint use_sum) noexcept nogil:
    return vf_evens(a, b) + vf_odds(a, b) if use_sum else vf_min(vf_evens(a, b), vf_odds(a, b))


cdef inline vf reduce_four_vectors(vf a, vf b, vf c, vf d, bint use_sum) noexcept nogil:
    return reduce_lane_pairs(
        reduce_lane_pairs(a, b, use_sum), reduce_lane_pairs(c, d, use_sum), use_sum
    )


cdef inline vf fold_lanes(const float* vectors, bint use_sum) noexcept nogil:
    """Reduce W vectors: lane s of the result is the sum (if `use_sum`) or the min of vector s."""
    cdef vf quarters[4]
    cdef intp i
    for i in range(W // 4):
        quarters[i] = reduce_four_vectors(
            vf_load(vectors + 4 * i * W), vf_load(vectors + (4 * i + 1) * W),
            vf_load(vectors + (4 * i + 2) * W), vf_load(vectors + (4 * i + 3) * W), use_sum,
        )
    if W == 16:
        return reduce_four_vectors(quarters[0], quarters[1], quarters[2], quarters[3], use_sum)
    return reduce_lane_pairs(quarters[0], quarters[W // 4 - 1], use_sum) if W == 8 else quarters[0]


cdef inline void load_fields(const void* records, vf* fields) noexcept nogil:
    """Deinterleave W records of four floats into one vector per field."""
    cdef vf parts[4]
    cdef intp i
    for i in range(4):
        parts[i] = vf_load(<const float*>records + i * W)
    cdef vf even_low = vf_evens(parts[0], parts[1]), even_high = vf_evens(parts[2], parts[3])
    cdef vf odd_low = vf_odds(parts[0], parts[1]), odd_high = vf_odds(parts[2], parts[3])
    fields[0], fields[1] = vf_evens(even_low, even_high), vf_evens(odd_low, odd_high)
    fields[2], fields[3] = vf_odds(even_low, even_high), vf_odds(odd_low, odd_high)


cdef inline void transpose_vectors(vf* matrix, intp side) noexcept nogil:
    """Swap the rows and lanes of W vectors of floats, or of WD that hold doubles."""
    cdef vf previous[W]
    cdef vf a, b
    cdef intp i, size = 1
    while size < side:
        for i in range(side):
            previous[i] = matrix[i]
        for i in range(side // 2):
            a, b = previous[2 * i], previous[2 * i + 1]
            matrix[i] = vf_evens(a, b) if side == W else vf_even_pairs(a, b)
            matrix[side // 2 + i] = vf_odds(a, b) if side == W else vf_odd_pairs(a, b)
        size *= 2
