# The principal axis of a subset of the centers, used to split Yinyang's groups.
# uses: common/memory
from common.base cimport *

cdef enum:
    POWER_ITERATIONS = 3


def project_on_main_axis(const float[:, ::1] points, const int[::1] row_indices):
    """Project points[row_indices] on their principal axis. Needs |points| <= 1, padded to W."""
    cdef intp i, v, farthest = 0, count = len(row_indices), width = points.shape[1]
    cdef Memory memory = Memory()
    cdef float* centered = <float*>memory.alloc_empty(4 * count * width)
    cdef float* axis = <float*>memory.alloc_zeros(4 * width)
    out = np.empty(count, np.float32)
    cdef float* projections = <float*>get_address(out)
    cdef float max_abs
    with nogil:
        for i in range(count):
            memcpy(centered + i * width, &points[row_indices[i], 0], 4 * width)
            add_scaled(axis, centered + i * width, <float>1 / count, width)
        for i in range(count):
            add_scaled(centered + i * width, axis, -1, width)
            projections[i] = compute_dot(centered + i * width, centered + i * width, width)
            if projections[i] > projections[farthest]:
                farthest = i
        memcpy(axis, centered + farthest * width, 4 * width)
        for v in range(1 + POWER_ITERATIONS):
            max_abs = FLT_MIN
            for i in range(count):
                projections[i] = compute_dot(centered + i * width, axis, width)
                max_abs = max(max_abs, fabsf(projections[i]))
            fill_floats(axis, width, 0)
            for i in range(count if v < POWER_ITERATIONS else 0):
                add_scaled(axis, centered + i * width, projections[i] / max_abs, width)
    return out


cdef inline void add_scaled(float* total, const float* x, float factor, intp width) noexcept nogil:
    cdef intp v
    for v in range(width // W):
        vf_store(total, vf_fma(vf_load(x + v * W), vf_splat(factor), vf_load(total)))
        total += W


cdef inline float compute_dot(const float* x, const float* y, intp width) noexcept nogil:
    cdef vf total = vf_splat(0)
    cdef intp v
    for v in range(width // W):
        total = vf_fma(vf_load(x + v * W), vf_load(y + v * W), total)
    return vf_total(total)
