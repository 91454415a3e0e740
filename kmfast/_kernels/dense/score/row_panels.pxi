# A row panel holds W float32 rows, transposed: one vector per column, then their norms.
# uses: common/memory matrix
from common.top2 cimport *
from dense.packed cimport *

cdef struct RowPanels:
    # The panels of all rows, or NULL if not cached. Each is loaded on first use.
    float* values
    uint8_t* loaded


cdef int cache_row_panels(
    RowPanels* row_panels, Memory memory, DenseMatrix matrix, intp n
) except -1:
    """Allocate panels for n rows, a multiple of W, unless `is_short`: those load as fast."""
    if not (row_panels.values or is_short(&matrix.rows, matrix.find_affine())):
        row_panels.loaded = <uint8_t*>memory.alloc_zeros(n // W)
        row_panels.values = <float*>memory.alloc_empty(4 * n * (matrix.rows.d + 1))
    return 0


cdef inline void load_columns(
    DenseRows rows, Affine affine, const int64_t* row_indices, intp count, float* columns
) noexcept nogil:
    """Convert W rows to float32, one vector per column. `count` is W, or WD if d <= WD."""
    cdef vf vectors[W]
    cdef intp lane, v
    for v in range(ceil_div(rows.d, W)):
        for lane in range(W):
            vectors[lane] = load_f32_vector(get_row(&rows, row_indices[lane]), v * W, affine, count)
        transpose_vectors(vectors, W)
        for lane in range(count):
            vf_store(columns + (v * W + lane) * W, vectors[lane])


cdef inline void load_short_columns(
    const DenseRows* rows, intp d, Affine affine, const int64_t* row_indices, bint is_contiguous,
    float* columns,
) noexcept nogil:
    """`load_columns` for short rows. The compiler vectorizes the loads of consecutive rows."""
    cdef float values[3 * W]
    cdef intp lane, t
    if is_contiguous:
        memcpy(values, rows.data + 4 * d * row_indices[0], 4 * d * W)
    for lane in range(0 if is_contiguous else W):
        short_to_f32(rows, row_indices[lane], d, affine, columns + lane, W)
    for t in range(d if is_contiguous else 0):
        for lane in range(W):
            columns[t * W + lane] = values[lane * d + t]
        vf_store(columns + t * W, vf_fma(
            vf_load(columns + t * W), vf_splat(affine.scale), vf_splat(affine.shift[t])
        ))


cdef inline void load_row_panel(
    const PackedCenters* packed, const DenseRows* rows, const int64_t* row_indices,
    bint is_contiguous, float* columns,
) noexcept nogil:
    """`columns` must hold `packed.width + 1` vectors."""
    cdef DenseRows specialized = rows[0]
    cdef Affine affine = packed.affine
    cdef intp t
    # Specialize for the most common dtypes and d, which eliminates the loader's branches.
    if is_short(rows, affine) and specialized.d == 1:
        load_short_columns(&specialized, 1, affine, row_indices, is_contiguous, columns)
    elif is_short(rows, affine) and specialized.d == 2:
        load_short_columns(&specialized, 2, affine, row_indices, is_contiguous, columns)
    elif is_short(rows, affine):
        load_short_columns(&specialized, 3, affine, row_indices, is_contiguous, columns)
    elif affine.shift and specialized.kind == FLOAT32:
        specialized.kind, specialized.inverse_norms = FLOAT32, NULL
        load_columns(specialized, affine, row_indices, W, columns)
    elif affine.shift and specialized.kind == UINT8:
        specialized.kind, specialized.inverse_norms = UINT8, NULL
        load_columns(specialized, affine, row_indices, W, columns)
    elif specialized.kind == FLOAT64 and specialized.d <= WD:
        specialized.kind = FLOAT64
        load_columns(specialized, affine, row_indices, WD, columns)
    elif specialized.kind == FLOAT64:
        specialized.kind = FLOAT64
        load_columns(specialized, affine, row_indices, W, columns)
    else:
        load_columns(specialized, affine, row_indices, W, columns)
    cdef vf norms = vf_splat(0), other_norms = vf_splat(0)
    for t in range(packed.d):
        norms, other_norms = other_norms, vf_fma(
            vf_load(columns + t * W), vf_load(columns + t * W), norms
        )
    vf_store(columns + packed.d * W, (norms + other_norms) * vf_splat(packed.norm_factor))


cdef inline const float* get_row_panel(
    const PackedCenters* packed, const DenseRows* rows, RowPanels cache, intp first, float* buffer
) noexcept nogil:
    """Return the row panel that starts at row `first`, padded with the last row."""
    cdef int64_t row_indices[W]
    cdef intp lane, t, size = packed.d + 1
    if cache.values and cache.loaded[<size_t>first // W]:
        return cache.values + first * size
    for lane in range(W):
        row_indices[lane] = min(first + lane, rows.n - 1)
    load_row_panel(packed, rows, row_indices, first + W <= rows.n, buffer)
    if not cache.values:
        return buffer
    for t in range(size):
        vf_store(cache.values + first * size + t * W, vf_load(buffer + t * W))
    cache.loaded[<size_t>first // W] = True
    return cache.values + first * size
