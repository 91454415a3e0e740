# Centers packed for the tile kernel: panels of W centers, one vector per feature.
#
# A score is a lower bound on a squared distance in float32 units, D^2 = |y|^2 + |z|^2 - 2 y.z. With
# u = 2^-24, rounding x and c to y and z changes D^2 by at most 4u (|y|^2 + |z|^2), and the float32
# sums, including the norms, by at most (2d + 12) u (|y|^2 + |z|^2). So both norms are multiplied by
# 1 - gamma, with gamma = exp((d + 16) 2u) - 1, and
#
#     score <= D^2 <= score + 2 gamma (|y|^2 + |z|^2).
#
# As |z|^2 <= 2 |y|^2 + 2 D^2, the upper bound depends only on the row's norm:
#
#     D^2 <= (score + 6 gamma |y|^2) / (1 - 4 gamma).
#
# With the 8-bit filter, y and z are the dequantized vectors, and the true distance is within |x -
# y| + |c - z| of D. That sum is the margin. Without quantization it only covers underflow.
#
# If PAIR_RUN > 0, the tile accumulates code products in 16 bits over runs of PAIR_RUN columns: the
# first two of every four columns in one sum, the other two in a second. The sums wrap around, and
# their initial values cancel the centers' bias. The results fit in 16 bits, as the row and center
# codes of one sum have norms under 127 and 255.
from dense.rows cimport *

cdef extern from *:
    const float MIN_MARGIN "0x1p-50f"
    const float MAX_NORM "0x1p110f"  # of a row or center in float32 units, for finite scores
    # An upper bound is at least 2 ** -9 |y|, so below this value neither point was clamped.
    const float MAX_UNCLAMPED_DISTANCE "0x1p37f"

cdef enum:
    ROW_LEVELS = 127
    MAX_DOT_CENTERS = 16

cdef enum Route:  # scoring kernel for a full scan with at most one lower bound per row
    BY_TILE
    BY_LANES
    BY_DOTS

cdef struct RowStats:
    # Per-row or per-center inputs of the tile kernel, in addition to the values.
    float norm  # (1 - gamma) |y|^2
    float margin
    float step  # quantization step
    int offset  # cancels the shift that makes the centers' codes unsigned

cdef struct PackedCenters:
    intp k, d, count, stride  # stride: bytes per panel
    bint quantized
    bint subtracts  # approximate search only: sum (y - z)^2, without the norms
    Route route
    Affine affine
    float norm_factor  # 1 - gamma
    float norm_error_factor  # 6 gamma / (1 - gamma)
    float sq_upper_factor  # 1 / (1 - 4 gamma)
    float upper_factor  # 1 / (1 - gamma)
    float rounding  # max float32 rounding error of quantization, relative to max_abs
    float margin  # max over the centers
    float underflow  # max error of a distance in float32 units from underflow, float64's included
    char* values  # -2z as floats, or four unsigned codes per lane
    float* center_rows  # for dot products: -2z center by center, `width` floats each
    float* norms  # infinite in unused lanes
    float* steps
    float* margins
    int* center_indices  # position -> center
    const DenseRows* stored  # the centers in their input dtype, which may be float32
    double* points  # the centers in float64
    intp width  # padded length of a point


cdef inline intp count_runs(intp d) noexcept nogil:
    return ceil_div(d, PAIR_RUN) if PAIR_RUN else 0


cdef inline intp get_code_stride(intp d) noexcept nogil:
    """Return the bytes per quantized row: RowStats, codes, and each run's initial sums."""
    return sizeof(RowStats) + round_up(d, 16) + round_up(4 * count_runs(d), 16)


cdef inline const double* get_point(const PackedCenters* packed, intp center) noexcept nogil:
    return packed.points + center * packed.width


cdef inline RowStats load_floats(const PackedCenters* packed, Row row, float* out) noexcept nogil:
    return RowStats(to_f32(row, packed.affine, out) * packed.norm_factor, MIN_MARGIN, 0, 0)


cdef inline RowStats quantize_row(
    const PackedCenters* packed, Row row, int levels, float* values, char* codes
) noexcept nogil:
    """Quantize `row` to integer multiples of one step, from -levels to levels."""
    long_to_f32(row, packed.affine, values)
    cdef intp run, v, n_vectors = ceil_div(row.d, W)
    cdef intp run_vectors = PAIR_RUN // W if PAIR_RUN else n_vectors
    cdef vf value, level, run_sum
    cdef vf max_abs_lanes = vf_splat(MIN_MARGIN), max_run_sq_norm = vf_splat(0)
    for run in range(ceil_div(n_vectors, run_vectors)):
        run_sum = vf_splat(0)
        for v in range(run * run_vectors, min(run * run_vectors + run_vectors, n_vectors)):
            value = vf_load(values + v * W)
            max_abs_lanes = vf_max(max_abs_lanes, vf_abs(value))
            run_sum = vf_fma(value, value, run_sum)
        max_run_sq_norm = vf_max(max_run_sq_norm, vf_pair_totals(run_sum))
    if PAIR_RUN:  # a norm of 1.97 levels, and 2 more from rounding
        max_abs_lanes = vf_max(max_abs_lanes, vf_sqrt(max_run_sq_norm) * vf_splat(1 / 1.97))
    cdef float max_abs = -vf_reduce_min(-max_abs_lanes)
    cdef float step = max_abs * (<float>1 / levels)
    cdef vf inverse_step = vf_splat(levels / max_abs)
    cdef vf level_sums = vf_splat(0), sq_levels = vf_splat(0), sq_errors = vf_splat(0)
    for run in range(ceil_div(n_vectors, run_vectors)):
        run_sum = vf_splat(0)
        for v in range(run * run_vectors, min(run * run_vectors + run_vectors, n_vectors)):
            value = vf_load(values + v * W) * inverse_step
            level = vf_round(value)
            vi_store_bytes(codes + v * W, vi_from_float(level))
            run_sum = run_sum + level
            sq_levels = vf_fma(level, level, sq_levels)
            sq_errors = vf_fma(value - level, value - level, sq_errors)
        level_sums = level_sums + run_sum
        if PAIR_RUN and levels == ROW_LEVELS:
            (<int*>(codes + round_up(row.d, 16)))[run] = vi_first_pairs(
                vi_from_float(vf_pair_totals(run_sum) * vf_splat(-CENTER_BIAS))
            )
    cdef float levels_total = vf_total(level_sums)  # NaN for an unchecked row that is not finite
    return RowStats(
        step * step * vf_total(sq_levels) * packed.norm_factor,
        step * sqrtf(vf_total(sq_errors)) * packed.upper_factor
        + max_abs * packed.rounding + MIN_MARGIN,
        step,
        -CENTER_BIAS * <int>(0 if isnan(levels_total) else levels_total),
    )


cdef inline float get_lower_bound(float score, float margin) noexcept nogil:
    """Return a lower bound on the distance that corresponds to `score`."""
    return sqrtf(max(score, <float>0)) * ROUND_DOWN - margin


cdef inline vf get_lower_bounds(vf scores, vf margin) noexcept nogil:
    return vf_sqrt(vf_max(scores, vf_splat(0))) * vf_splat(ROUND_DOWN) - margin


cdef inline vf invalidate_clamped(vf upper, Affine affine) noexcept nogil:
    if seldom(affine.clamps):
        return vf_where_less(upper, vf_splat(MAX_UNCLAMPED_DISTANCE), upper, vf_splat(INFINITY))
    return upper


cdef inline vf get_upper_bounds(
    const PackedCenters* packed, vf scores, vf norms, vf margin
) noexcept nogil:
    """Return upper bounds on the distances for `scores`, given the rows' `norms`."""
    cdef vf sq_distances = vf_max(
        vf_fma(norms, vf_splat(packed.norm_error_factor), scores), margin * margin
    )
    cdef vf upper = vf_sqrt(sq_distances * vf_splat(packed.sq_upper_factor)) + margin
    upper = upper * vf_splat(ROUND_UP)
    return invalidate_clamped(upper, packed.affine)


cdef inline float get_upper_bound(const PackedCenters* packed, double sq_distance) noexcept nogil:
    """Return an upper bound, in float32 units, on sqrt(sq_distance)."""
    return <float>(sqrt(sq_distance) * packed.affine.scale) * ROUND_UP + packed.underflow


cdef inline float get_max_score(float distance, float margin) noexcept nogil:
    """Return the max score of any center within `distance`."""
    return (distance + margin) * (distance + margin) * ROUND_UP
