# Packs centers into panels, and selects the scoring route.
# uses: common/memory exact matrix
from dense.packed cimport *


cdef inline double count_lane_operations(const PackedCenters* packed) noexcept nogil:
    """Return the vector operations per row to score a loaded row panel against all centers."""
    return round_up(packed.k, 4) * (packed.d + 5.0) / W


cdef Route select_route(const PackedCenters* packed, bint caches_f32_rows) noexcept nogil:
    """Return the route with the minimum vector operations per row."""
    cdef double tile_cost = 40 + packed.count * (0.85 * packed.d + 6)
    cdef intp load_cost = 0 if caches_f32_rows else 6 * packed.width // W
    cdef double lanes_cost = count_lane_operations(packed) + load_cost
    cdef double dots_cost = 8 + round_up(packed.k, 2) * (packed.width / W + 3.5)
    if packed.quantized:
        return BY_TILE
    if packed.k <= MAX_DOT_CENTERS and dots_cost < min(tile_cost, lanes_cost):
        return BY_DOTS
    return BY_LANES if lanes_cost < tile_cost else BY_TILE


cdef int make_packed(
    PackedCenters* packed, Memory memory, intp k, DenseMatrix matrix, bint quantized,
    bint caches_f32_rows, bint limit_scale=True,
) except -1:
    """Allocate panels for k centers in index order. The caller provides `points`.

    Set `limit_scale` if the caller multiplies float64 squared distances by the squared affine
    scale, which would magnify their underflow.
    """
    cdef Affine affine = matrix.find_affine()
    if limit_scale:
        affine.scale = min(affine.scale, ldexp(1, 300))
    return make_panels(packed, memory, k, matrix.rows.d, affine, quantized, caches_f32_rows)


cdef int make_panels(
    PackedCenters* packed, Memory memory, intp k, intp d, Affine affine, bint quantized,
    bint caches_f32_rows,
) except -1:
    cdef intp j, lanes = round_up(k, W)
    cdef double gamma = expm1(ldexp(d + 16, -23))
    packed.k, packed.d, packed.count, packed.quantized = k, d, lanes // W, quantized
    packed.width = round_up(d, W)
    packed.stride = 4 * W * (ceil_div(d, 4) if quantized else d)
    packed.affine, packed.subtracts = affine, False
    # Each of the d terms loses at most 2 ** -1074. The factor 2 covers float32 rounding.
    packed.underflow = MIN_MARGIN + ldexp(sqrt(d) * affine.scale, -536)
    packed.norm_factor, packed.norm_error_factor = 1 - gamma, 6 * gamma / (1 - gamma)
    packed.sq_upper_factor = ROUND_UP / (1 - 4 * gamma) if gamma < 0.2 else INFINITY
    packed.upper_factor, packed.rounding = 1 / (1 - gamma), sqrt(d) * (ROUND_UP - 1)
    packed.values = <char*>memory.alloc_zeros(packed.count * packed.stride)
    packed.route, packed.center_rows = select_route(packed, caches_f32_rows), NULL
    if packed.route == BY_DOTS:
        packed.center_rows = <float*>memory.alloc_zeros(4 * round_up(k, 2) * packed.width)
    packed.norms = <float*>memory.alloc_empty(4 * lanes)
    packed.steps = <float*>memory.alloc_zeros(4 * lanes)
    packed.margins = <float*>memory.alloc_zeros(4 * lanes)
    packed.center_indices = <int*>memory.alloc_empty(4 * lanes)
    fill_floats(packed.norms, lanes, INFINITY)
    for j in range(lanes):
        packed.center_indices[j] = min(j, k - 1)
    return 0


cdef void pack_center(
    PackedCenters* packed, intp position, Row center, float* values
) noexcept nogil:
    """Store `center` in lane `position`. `values` is scratch for two zero-padded rows."""
    cdef char* lane = packed.values + position // W * packed.stride + position % W * 4
    cdef uint8_t* codes = <uint8_t*>(values + packed.width)
    cdef RowStats stats
    cdef intp t
    if packed.quantized:
        stats = quantize_row(packed, center, CENTER_LEVELS, values, <char*>codes)
        for t in range(packed.width):
            codes[t] += CENTER_BIAS
        for t in range(ceil_div(packed.d, 4)):
            memcpy(lane + t * 4 * W, codes + t * 4, 4)
    else:
        stats = load_floats(packed, center, values)
        for t in range(packed.d):
            (<float*>lane)[t * W] = -2 * values[t]
        for t in range(packed.d if packed.center_rows else 0):
            packed.center_rows[position * packed.width + t] = -2 * values[t]
    packed.norms[position] = stats.norm
    packed.steps[position] = -2 * stats.step
    packed.margins[position] = stats.margin


cdef void finish_packing(PackedCenters* packed) noexcept nogil:
    cdef intp position
    packed.margin = 0
    for position in range(packed.k):
        packed.margin = max(packed.margin, packed.margins[position])


cdef inline bint is_nearer(
    const PackedCenters* packed, Row row, double sq_distance, intp center, double best_sq_distance,
    intp best,
) noexcept nogil:
    """Whether `center` is nearer to `row` than `best`; the smaller index breaks ties."""
    if sq_distance < MIN_SQUARE and best_sq_distance < MIN_SQUARE:
        sq_distance = compute_sq_distance(row, get_point(packed, center), MAGNIFICATION)
        best_sq_distance = compute_sq_distance(row, get_point(packed, best), MAGNIFICATION)
    return sq_distance < best_sq_distance or (sq_distance == best_sq_distance and center < best)
