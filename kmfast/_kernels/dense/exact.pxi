# The exact distance between a dense row and a point.
from dense.rows cimport *


cdef inline vd add_sq_diff(
    vd total, Row row, intp t, bint is_partial, const double* point, double magnify
) noexcept nogil:
    cdef vd difference = (load_chunk(row, t, is_partial) - vd_load(point + t)) * vd_splat(magnify)
    return vd_fma(difference, difference, total)


cdef inline vd sum_sq_diffs(Row row, const double* point, double magnify) noexcept nogil:
    cdef vd totals[N_ACCUMULATORS]
    cdef intp v, c, last = get_last_chunk(row)
    for c in range(N_ACCUMULATORS):
        totals[c] = vd_splat(0)
    for v in range(last // N_ACCUMULATORS):
        for c in range(N_ACCUMULATORS):
            totals[c] = add_sq_diff(
                totals[c], row, (v * N_ACCUMULATORS + c) * WD, False, point, magnify
            )
    for v in range(last - last % N_ACCUMULATORS, last):
        totals[0] = add_sq_diff(totals[0], row, v * WD, False, point, magnify)
    totals[1] = add_sq_diff(totals[1], row, last * WD, True, point, magnify)
    return (totals[0] + totals[1]) + (totals[2] + totals[3])


cdef vd sum_long_sq_diffs(
    const char* values, intp d, Kind kind, double scale, const Layout* layout, const double* point,
    double magnify,
) noexcept nogil:
    """Specializes the loop for common cases. Row fields are separate, to be passed in registers."""
    cdef Row row = Row(values, d, kind, scale, layout)
    if scale == 1 and magnify == 1 and kind == FLOAT32:
        return sum_sq_diffs(make_unscaled_row(row, FLOAT32), point, 1)
    if scale == 1 and magnify == 1 and kind == FLOAT64:
        return sum_sq_diffs(make_unscaled_row(row, FLOAT64), point, 1)
    if scale == 1 and magnify == 1 and kind == UINT8:
        return sum_sq_diffs(make_unscaled_row(row, UINT8), point, 1)
    return sum_sq_diffs(row, point, magnify)


cdef inline vd compute_sq_diffs(Row row, const double* point, double magnify) noexcept nogil:
    """Return lanes that sum to `compute_sq_distance`."""
    if row.d <= WD:
        return add_sq_diff(vd_splat(0), row, 0, True, point, magnify)
    if row.d <= 2 * WD:
        return add_sq_diff(
            add_sq_diff(vd_splat(0), row, 0, False, point, magnify), row, WD, True, point, magnify
        )
    return sum_long_sq_diffs(row.values, row.d, row.kind, row.scale, row.layout, point, magnify)


cdef inline double compute_sq_distance(Row row, const double* point, double magnify) noexcept nogil:
    """The distance that defines "nearest": float64, by direct subtraction."""
    return vd_total(compute_sq_diffs(row, point, magnify))
