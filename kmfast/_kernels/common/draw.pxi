# Weighted row sampling with prefix sums per block, which are faster than prefix sums per row.
# uses: memory
from common.result_blocks cimport *


def draw_stratified(const double[::1] values, double offset, const double[::1] uniforms):
    """Sample a row for each of the ascending `uniforms` in [0, 1), with weights values + offset.
    Return (row indices, their counts, total weight).

    A row of weight 0 is sampled only if all weights are 0."""
    cdef intp n = len(values), n_blocks = ceil_div(n, DRAW_BLOCK), block, i, stop, u, last = 0
    result, prefix_sums = np.zeros((2, len(uniforms)), np.int64), np.zeros(n_blocks + 1)
    cdef int64_t* rows = <int64_t*>get_address(result)
    cdef int64_t* counts = rows + len(uniforms)
    cdef intp n_drawn = 0
    cdef double* prefix = <double*>get_address(prefix_sums)
    cdef double target, total
    cdef vd lanes
    with nogil:
        for block in range(n_blocks):
            lanes, stop = vd_splat(0), min((block + 1) * DRAW_BLOCK, n)
            for i in range(block * DRAW_BLOCK // WD, stop // WD):
                lanes = lanes + (vd_load(&values[i * WD]) + vd_splat(offset))
            total = vd_total(lanes)
            for i in range(stop // WD * WD, stop):
                total += values[i] + offset
            prefix[block + 1] = prefix[block] + total
            last = block if total > 0 else last
        block, i, total, stop = 0, 0, 0, 0  # `stop`: the last scanned row of positive weight
        for u in range(uniforms.shape[0]):
            target = uniforms[u] * prefix[n_blocks]
            while block < last and prefix[block + 1] <= target:
                block += 1
                i, total = block * DRAW_BLOCK, prefix[block]
            while total <= target and i < min((block + 1) * DRAW_BLOCK, n):
                total += values[i] + offset
                stop = i if values[i] + offset > 0 else stop
                i += 1
            n_drawn += not n_drawn or rows[n_drawn - 1] != stop
            rows[n_drawn - 1] = stop
            counts[n_drawn - 1] += 1
    return result[0, :n_drawn], result[1, :n_drawn], prefix[n_blocks]
