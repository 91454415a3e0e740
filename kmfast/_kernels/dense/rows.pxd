# All reads of stored rows. Abstracts over dtypes, the scale and cosine normalization.
from common.base cimport *

cdef enum Kind:
    FLOAT32
    FLOAT64
    FLOAT16
    UINT8
    OTHER  # described by a Layout

cdef enum:
    # Magnitudes are scaled below 2 ** F32_EXPONENT in float32. That allows centers 256 times larger
    # and sums of 2 ** 22 squared terms without overflow, and maximizes the range above underflow.
    F32_EXPONENT = 40
    N_ACCUMULATORS = 4  # independent accumulators per row, to hide latency
    ORIGIN_SAMPLE_ROWS = 64  # rows sampled to estimate the origin; trades accuracy for time

cdef extern from *:
    const double MAX_MAGNITUDE "0x1p48"

cdef struct Layout:
    intp step  # bytes from one column to the next
    intp itemsize
    char kind  # NumPy's: b"i", b"u" or b"f"
    bint swapped
    const float* values  # by bit pattern, for every dtype of one or two bytes
    vd (*load)(const char* row, const Layout* layout, intp t, intp d) noexcept nogil

cdef struct DenseRows:
    const char* data
    const char* tail  # a padded copy of the rows from n_direct on, so that loads may overrun
    intp n, d, stride, n_direct
    intp extent  # bytes to prefetch for a row
    intp cost  # of reading a row, in bytes read from memory
    Kind kind
    const Layout* layout
    double scale  # a power of two that keeps float64 squares finite
    const double* inverse_norms  # under cosine, in place of the scale; 0 for a zero row
    const double* weights  # NULL if all are 1

cdef struct Row:
    const char* values
    intp d
    Kind kind
    double scale
    const Layout* layout

cdef struct Int8Copy:
    # The 8-bit copy, if cached. Rows are quantized on first use.
    char* rows
    uint8_t* quantized

cdef struct Affine:
    # float32 arithmetic uses (x - origin) * scale. This map only improves precision: labels never
    # depend on it.
    #
    # If outliers, such as fill values, exceed the other values by more than the float32 range, the
    # scale fits the other values and the map clamps. Clamping reduces distances, so lower bounds
    # remain valid.
    const double* origin
    double scale
    const float* shift  # -origin * scale, exactly, if float32 and uint8 rows need no float64
    bint clamps


cdef inline Row get_row(const DenseRows* rows, intp i) noexcept nogil:
    cdef Row row
    row.values = rows.data + i * rows.stride
    if i >= rows.n_direct:
        row.values = rows.tail + (i - rows.n_direct) * rows.stride
    row.d = rows.d
    row.kind, row.layout = rows.kind, rows.layout
    row.scale = rows.inverse_norms[i] if rows.inverse_norms else rows.scale
    return row


cdef inline double get_weight(const DenseRows* rows, intp i) noexcept nogil:
    return rows.weights[i] if rows.weights else 1


cdef inline void prefetch_row(const DenseRows* rows, intp i) noexcept nogil:
    prefetch_bytes(rows.data + i * rows.stride, rows.extent)


cdef inline intp get_prefetch_rows(const DenseRows* rows) noexcept nogil:
    """Return the prefetch distance in rows for a loop that reads each row once."""
    return 1 + 2048 // (rows.extent + CACHE_LINE_BYTES)


cdef inline vd load_chunk(Row row, intp t, bint ragged) noexcept nogil:
    """Load WD scaled values from column t. If `ragged`, zero the lanes past `row.d`."""
    cdef vd values
    if row.kind == FLOAT32:
        values = vd_load_floats(row.values + 4 * t)
    elif row.kind == FLOAT64:
        values = vd_load(<const double*>row.values + t)
    elif row.kind == UINT8:
        values = vd_load_bytes(row.values + t)
    elif seldom(row.kind == OTHER):
        values = row.layout.load(row.values, row.layout, t, row.d)
    else:
        values = vd_load_halves(row.values + 2 * t)
    if ragged:
        values = vd_first(values, row.d - t)
    return values * vd_splat(row.scale)


cdef inline Row make_unscaled_row(Row row, Kind kind) noexcept nogil:
    """Copy an unscaled `row` with `kind` and the scale as compile-time constants."""
    return Row(row.values, row.d, kind, 1, NULL)


cdef inline intp get_last_chunk(Row row) noexcept nogil:
    """Return the index of the last chunk, the only one that can be ragged."""
    return <size_t>(row.d - 1) // WD


cdef inline void to_f64(Row row, double* point) noexcept nogil:
    cdef intp v, last = get_last_chunk(row)
    for v in range(last):
        vd_store(point + v * WD, load_chunk(row, v * WD, False))
    vd_store(point + last * WD, load_chunk(row, last * WD, True))


cdef inline vd load_mapped_chunk(Row row, intp t, Affine affine) noexcept nogil:
    cdef vd values = load_chunk(row, t, False) - vd_load(affine.origin + t)
    values = values * vd_splat(affine.scale)
    if seldom(affine.clamps):
        return -vd_max(-vd_max(values, vd_splat(-MAX_MAGNITUDE)), vd_splat(-MAX_MAGNITUDE))
    return values


cdef inline vf load_f32_vector(Row row, intp t, Affine affine, intp count) noexcept nogil:
    """Load `count` values from column t, in float32 units. Other lanes are unspecified."""
    cdef vf values
    if affine.shift and row.kind in (FLOAT32, UINT8):
        if row.kind == FLOAT32:
            values = vf_load(<const float*>row.values + t)
        else:
            values = vf_from_int(vi_load_bytes(row.values + t))
        return vf_fma(values, vf_splat(affine.scale), vf_load(affine.shift + t))
    cdef vd low = load_mapped_chunk(row, t, affine)
    return vf_from_doubles(low, load_mapped_chunk(row, t + WD, affine) if count > WD else low)


cdef inline float to_f32(Row row, Affine affine, float* out) noexcept nogil:
    """Write `row` to `out` in float32 units, zero-padded, and return its squared norm."""
    cdef vf values, sq_sums = vf_splat(0)
    cdef intp v, last = <size_t>(row.d - 1) // W, n_remaining = row.d - last * W
    for v in range(last):
        values = load_f32_vector(row, v * W, affine, W)
        vf_store(out + v * W, values)
        sq_sums = sq_sums + values * values
    values = vf_first(load_f32_vector(row, last * W, affine, n_remaining), n_remaining)
    vf_store(out + last * W, values)
    return vf_total(sq_sums + values * values)


cdef inline float long_to_f32(Row row, Affine affine, float* out) noexcept nogil:
    """`to_f32`, specialized for the most common dtypes."""
    if affine.shift and row.kind == FLOAT32:
        return to_f32(make_unscaled_row(row, FLOAT32), affine, out)
    if row.kind == FLOAT64:
        return to_f32(Row(row.values, row.d, FLOAT64, row.scale, NULL), affine, out)
    return to_f32(row, affine, out)


cdef inline bint is_short(const DenseRows* rows, Affine affine) noexcept nogil:
    """Return whether to use scalar loads: a vector load would often touch a second cache line."""
    return rows.d <= 3 and rows.kind == FLOAT32 and affine.shift != NULL


cdef inline void short_to_f32(
    const DenseRows* rows, intp i, intp d, Affine affine, float* out, intp out_stride
) noexcept nogil:
    """Scalar `to_f32`, for rows that satisfy `is_short`."""
    cdef const float* row = <const float*>rows.data + i * d
    cdef intp t
    for t in range(d):
        out[t * out_stride] = row[t] * <float>affine.scale + affine.shift[t]


cdef inline DenseRows view_points_as_rows(const double* points, intp n, intp d) noexcept nogil:
    """Return a DenseRows view of float64 `points`, each padded to a multiple of W values."""
    cdef DenseRows rows
    memset(&rows, 0, sizeof(rows))
    rows.data = <const char*>points
    rows.n, rows.n_direct, rows.d, rows.stride = n, n, d, 8 * round_up(d, W)
    rows.kind, rows.scale, rows.extent, rows.cost = FLOAT64, 1, rows.stride, rows.stride
    return rows


cdef inline vd add_chunk(Row row, intp t, bint ragged, double weight, double* total) noexcept nogil:
    cdef vd term = load_chunk(row, t, ragged) * vd_splat(weight)
    vd_store(total + t, vd_load(total + t) + term)
    return vd_abs(term)


cdef inline vd add_row(Row row, double weight, double* total) noexcept nogil:
    """total += weight * row. The returned lanes sum to the L1 norm of weight * row."""
    cdef vd abs_sums = vd_splat(0)
    cdef intp v, last = get_last_chunk(row)
    for v in range(last):
        abs_sums = abs_sums + add_chunk(row, v * WD, False, weight, total)
    return abs_sums + add_chunk(row, last * WD, True, weight, total)
