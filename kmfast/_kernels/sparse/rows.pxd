# Accessors for CSR rows. All reads of the stored arrays use them.
from common.base cimport *

cdef enum:
    CSR_GRAIN = 1024  # rows per task
    CSR_PREFETCH_ROWS = 8  # prefetch distance for rows
    PREFETCH_ENTRIES = 48  # prefetch distance for data indexed by term

cdef struct Csr:
    const void* values
    const void* terms
    const void* starts
    bint wide_values, wide_indices
    intp n, d, size
    intp prefetch_length  # entries to prefetch per row
    double scale
    const double* inverse_norms  # under cosine, replaces `scale`; 0 for a zero row
    const double* weights  # NULL if all are 1
    # For the float32 scores.
    double f32_scale  # converts values to float32 units
    bint is_native  # float32 values that need no conversion, and 32-bit indices

cdef struct Entries:
    # One row: its entries from `start` to `stop`, each to be multiplied by `scale`.
    const Csr* csr
    intp start, stop
    double scale


cdef inline intp get_index(const Csr* csr, const void* indices, intp p) noexcept nogil:
    return (<const int64_t*>indices)[p] if csr.wide_indices else (<const int*>indices)[p]


cdef inline Entries get_row(const Csr* csr, intp i) noexcept nogil:
    cdef Entries row
    row.csr = csr
    row.start, row.stop = get_index(csr, csr.starts, i), get_index(csr, csr.starts, i + 1)
    row.scale = csr.inverse_norms[i] if csr.inverse_norms else csr.scale
    return row


cdef inline const char* get_values_ptr(Entries row) noexcept nogil:
    return <const char*>row.csr.values + (row.start << 2 + row.csr.wide_values)


cdef inline const char* get_terms_ptr(Entries row) noexcept nogil:
    return <const char*>row.csr.terms + (row.start << 2 + row.csr.wide_indices)


cdef inline intp get_term(Entries row, intp p) noexcept nogil:
    return get_index(row.csr, row.csr.terms, p)


cdef inline double get_value(Entries row, intp p) noexcept nogil:
    if row.csr.wide_values:
        return (<const double*>row.csr.values)[p] * row.scale
    return (<const float*>row.csr.values)[p] * row.scale


cdef inline vd load_values(Entries row, intp p) noexcept nogil:
    """Load the scaled values of entries p to p + WD, which must be within the row."""
    if row.csr.wide_values:
        return vd_load(<const double*>row.csr.values + p) * vd_splat(row.scale)
    return vd_load_floats(<const float*>row.csr.values + p) * vd_splat(row.scale)


cdef inline float get_f32_value(Entries row, intp p) noexcept nogil:
    """The result times `get_f32_factor(row)` is the value in float32 units."""
    if row.csr.is_native:
        return (<const float*>row.csr.values)[p]
    return get_value(row, p) * row.csr.f32_scale


cdef inline float get_f32_factor(Entries row) noexcept nogil:
    return row.scale * row.csr.f32_scale if row.csr.is_native else 1


cdef inline float compute_f32_sq_norm(Entries row, vf sq_sum) noexcept nogil:
    """Convert `sq_sum`, the sum of squared `get_f32_value`s, to the squared norm in float32 units,
    plus a bound on the underflow of each entry."""
    cdef float factor = get_f32_factor(row)
    return vf_first_lane(sq_sum) * factor * factor + (row.stop - row.start) * <float>1e-26


cdef inline bint has_direction(const Csr* csr, intp i) noexcept nogil:
    """False for a zero row under cosine, which keeps the label 0."""
    return not csr.inverse_norms or csr.inverse_norms[i] > 0


cdef inline double get_weight(const Csr* csr, intp i) noexcept nogil:
    return csr.weights[i] if csr.weights else 1


cdef inline void prefetch_start(const Csr* csr, intp i) noexcept nogil:
    """Prefetch starts[i], which a later `prefetch_entries` reads."""
    prefetch(<const char*>csr.starts + (i << 2 + csr.wide_indices))


cdef inline void prefetch_span(const Csr* csr, intp start, intp stop) noexcept nogil:
    cdef Entries span = Entries(csr, start, stop, 1)
    prefetch_bytes(get_values_ptr(span), stop - start << 2 + csr.wide_values)
    prefetch_bytes(get_terms_ptr(span), stop - start << 2 + csr.wide_indices)


cdef inline void prefetch_entries(const Csr* csr, intp i) noexcept nogil:
    cdef intp start = get_index(csr, csr.starts, i)
    prefetch_span(csr, start, start + csr.prefetch_length)  # constant length: predictable


cdef inline Csr specialize_native(const Csr* csr) noexcept nogil:
    """Copy a native `csr`, with its format flags as compile-time constants."""
    cdef Csr copy = csr[0]
    copy.wide_values, copy.wide_indices, copy.is_native = False, False, True
    return copy


cdef inline intp find_lower_bound(Entries row, intp start, intp term) noexcept nogil:
    """Return the first entry index >= `start` whose term is >= `term`."""
    cdef intp half, count = row.stop - start
    while count > 1:
        half = count // 2
        start += half * (get_term(row, start + half - 1) < term)
        count -= half
    return start + (count > 0 and get_term(row, start) < term)
