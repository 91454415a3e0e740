# Dense centers from their sums.
# uses: common/costs common/memory common/parallel
from common.loop cimport *
from common.norms cimport *


cdef class DenseMeans(ParallelKernel):
    cdef const double[:, :] sums
    cdef const double* weights
    cdef const void* old
    cdef void* new
    cdef double* shifts
    cdef double scale
    cdef bint cosine, is_float32

    def __init__(self, pool):
        self.pool = pool

    def compute_means(self, sums, weights, old, double scale, bint cosine):
        """Return the means in the dtype of `old`, and the sum of their squared shifts."""
        new = np.empty_like(old, order="C")
        self.sums, self.scale, self.cosine, self.is_float32 = sums, scale, cosine, old.itemsize == 4
        cdef intp j, k = self.sums.shape[0]
        cdef double shift = 0
        self.weights, self.old = <double*>get_address(weights), get_address(old)
        self.new = get_address(new)
        self.shifts = <double*>self.alloc_empty(8 * k)
        self.parallel_for_auto(
            <Task>DenseMeans.compute_mean_range, k, estimate_cost(DIVIDE, k, self.sums.shape[1])
        )
        for j in range(k):
            shift += self.shifts[j]
        return new, shift

    cdef void compute_mean_range(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp j, d = self.sums.shape[1]
        cdef const double* total
        cdef Divisor divisor
        for j in range(start, stop):
            total = &self.sums[j, 0]
            divisor = make_divisor(total, d, self.weights[j], self.scale, self.cosine)
            if self.is_float32:
                self.shifts[j] = divide_sum(
                    total, divisor, self.scale, d, <float*>self.old + j * d,
                    <float*>self.new + j * d,
                )
            else:
                self.shifts[j] = divide_sum(
                    total, divisor, self.scale, d, <double*>self.old + j * d,
                    <double*>self.new + j * d,
                )


cdef inline double divide_sum(
    const double* total, Divisor divisor, double scale, intp d, const real* old, real* new
) noexcept nogil:
    if divisor.size == 0:
        memcpy(new, old, sizeof(real) * d)
        return 0
    cdef real old_tail[WD]
    cdef real new_tail[WD]
    cdef double sum_tail[WD]
    cdef vd shifts = vd_splat(0)
    cdef intp v, tail_start = d // WD * WD
    for v in range(d // WD):
        shifts = divide_lanes(total + v * WD, divisor, scale, old + v * WD, new + v * WD, shifts)
    for v in range(WD):
        sum_tail[v], old_tail[v] = 0, 0
    for v in range(d - tail_start):
        sum_tail[v], old_tail[v] = total[tail_start + v], old[tail_start + v]
    shifts = divide_lanes(sum_tail, divisor, scale, &old_tail[0], &new_tail[0], shifts)
    for v in range(d - tail_start):
        new[tail_start + v] = new_tail[v]
    return vd_total(shifts)


cdef inline vd divide_lanes(
    const double* total, Divisor divisor, double scale, const real* old, real* new, vd shifts
) noexcept nogil:
    store_reals(new, divide_totals(vd_load(total), divisor))
    cdef vd shift = load_reals(new) * vd_splat(scale) - load_reals(old) * vd_splat(scale)
    return vd_fma(shift, shift, shifts)
