# Norms of sparse rows, and the exact distance between two of them.
from common.norms cimport *
from sparse.rows cimport *

cdef enum:
    SEARCH_BATCH = 64  # interleaved binary searches in one center

cdef struct Norm:
    # A squared norm in double-double precision, so that subtracting terms causes no cancellation.
    double high, low

cdef struct Center:
    Entries entries
    Norm norm
    # Term t has the value table[slots[t] * stride], without slots table[t * stride].
    # If `table` is NULL, the value is found by binary search in `entries`.
    const int* slots
    const double* table
    intp stride


cdef inline Norm add_compensated(Norm norm, double term) noexcept nogil:
    """Knuth's two-sum: the rounding error of the addition accumulates in `norm.low`."""
    cdef double high = norm.high + term
    cdef double increment = high - norm.high
    norm.low += (norm.high - (high - increment)) + (term - increment)
    norm.high = high
    return norm


cdef inline double compute_sq_norm(Entries row, double magnifier) noexcept nogil:
    """The squared norm, summed as `compute_sq_distance` would sum it."""
    cdef double value, total = 0
    cdef intp p
    for p in range(row.start, row.stop):
        value = get_value(row, p) * magnifier
        total += value * value
    return total


cdef Norm compute_norm(Entries row) noexcept nogil:
    """Return the squared norm, with a vectorized `add_compensated` of the squared values."""
    cdef vd term, total, increment, high = vd_splat(0), low = vd_splat(0)
    cdef double highs[WD]
    cdef intp p, v, n_vectors = (row.stop - row.start) // WD
    for v in range(n_vectors):
        term = load_values(row, row.start + v * WD)
        term = term * term
        total = high + term
        increment = total - high
        low, high = low + ((high - (total - increment)) + (term - increment)), total
    vd_store(highs, high)
    cdef Norm norm = Norm(0, vd_total(low))
    for v in range(WD):
        norm = add_compensated(norm, highs[v])
    for p in range(row.start + n_vectors * WD, row.stop):
        norm = add_compensated(norm, get_value(row, p) * get_value(row, p))
    return norm


cdef double compute_max_abs(Entries row) noexcept nogil:
    cdef vd max_abs = vd_splat(0)
    cdef intp p, v, n_vectors = (row.stop - row.start) // WD
    for v in range(n_vectors):
        max_abs = vd_max(max_abs, vd_abs(load_values(row, row.start + v * WD)))
    cdef double result = vd_reduce_max(max_abs)
    for p in range(row.start + n_vectors * WD, row.stop):
        result = max(result, fabs(get_value(row, p)))
    return result


cdef bint are_rows_equal(Entries a, Entries b) noexcept nogil:
    """Return whether `a` and `b` have identical dtypes, terms and value bytes."""
    cdef intp count = a.stop - a.start
    return (
        count == b.stop - b.start
        and a.csr.wide_values == b.csr.wide_values and a.csr.wide_indices == b.csr.wide_indices
        and not memcmp(get_values_ptr(a), get_values_ptr(b), count << 2 + a.csr.wide_values)
        and not memcmp(get_terms_ptr(a), get_terms_ptr(b), count << 2 + a.csr.wide_indices)
    )


cdef inline Center make_center(Entries entries, Norm norm) noexcept nogil:
    cdef Center center
    center.entries, center.norm = entries, norm
    center.slots, center.table, center.stride = NULL, NULL, 1
    return center


cdef inline void search_center_values(
    Entries row, intp first, Entries center, double* values
) noexcept nogil:
    """Look up the row's terms from `first` on in `center`, interleaved to hide load latency."""
    cdef intp terms[SEARCH_BATCH]
    cdef intp indices[SEARCH_BATCH]
    cdef intp s, half, count = center.stop - center.start
    cdef intp size = min(row.stop - first, <intp>SEARCH_BATCH)
    for s in range(size):
        terms[s], indices[s] = get_term(row, first + s), center.start
    while count > 1:
        half = count // 2
        for s in range(size):
            indices[s] += half & -<intp>(get_term(center, indices[s] + half) <= terms[s])
        count -= half
    for s in range(size):
        values[s] = mask_value(
            get_term(center, indices[s]) == terms[s], get_value(center, indices[s])
        )


cdef inline double sum_sq_differences(
    Entries row, Center center, bint compensated, Norm* remainder
) noexcept nogil:
    """Sum (x_t - c_t)^2 over the row's terms; `remainder` gets |c|^2 minus their c_t^2."""
    cdef Norm residual = center.norm
    cdef double value, difference, total = 0, overlap_sq_sum = 0
    cdef double values[SEARCH_BATCH]
    cdef intp p
    for p in range(row.start, row.stop):
        if center.slots:
            value = center.table[center.slots[get_term(row, p)] * center.stride]
        elif center.table:
            value = center.table[get_term(row, p) * center.stride]
        else:
            if (p - row.start) % SEARCH_BATCH == 0:
                search_center_values(row, p, center.entries, values)
            value = values[(p - row.start) % SEARCH_BATCH]
        difference = get_value(row, p) - value
        total += difference * difference
        if compensated:
            residual = add_compensated(residual, -(value * value))
        else:
            overlap_sq_sum += value * value
    remainder[0] = Norm(residual.high - overlap_sq_sum, residual.low)
    return total


cdef inline double compute_sq_distance(Entries row, Center center) noexcept nogil:
    """The reference distance: (x_t - c_t)^2 over the row's terms, plus c_t^2 over all others."""
    cdef Norm remainder
    if center.entries.start == center.entries.stop:
        return compute_sq_norm(row, 1)
    cdef double total = sum_sq_differences(row, center, False, &remainder)
    total += remainder.high + remainder.low
    if center.norm.high - remainder.high <= 4 * total:  # no significant cancellation
        return total
    total = sum_sq_differences(row, center, True, &remainder)
    total += remainder.high + remainder.low
    if total < 1e-9 * center.norm.high:  # cancellation can exceed double-double precision
        return merge_sq_distance(row, center.entries, 1)
    return total


cdef inline double pop_sq_difference(Entries* a, Entries* b, double magnifier) noexcept nogil:
    """Advance `a` and `b` past their min term, and return its squared difference."""
    cdef intp s = get_term(a[0], a.start), t = get_term(b[0], b.start)
    cdef double difference = mask_value(s <= t, get_value(a[0], a.start))
    difference -= mask_value(t <= s, get_value(b[0], b.start))
    a.start += s <= t
    b.start += t <= s
    return (difference * magnifier) * (difference * magnifier)


cdef double merge_sq_distance(Entries a, Entries b, double magnifier) noexcept nogil:
    """Compute the squared distance by a sorted merge of the terms of `a` and `b`."""
    cdef double total = 0
    while a.start < a.stop and b.start < b.stop:
        total += pop_sq_difference(&a, &b, magnifier)
    return total + compute_sq_norm(a, magnifier) + compute_sq_norm(b, magnifier)
