# All distances between rows and centers, by direct subtraction, in float32 or float64.
# uses: common/costs common/memory common/parallel matrix
from common.loop cimport *
from dense.rows cimport *

cdef enum:
    DIRECT_ROWS = 4
    DIRECT_PANELS = 2
    DIRECT_BATCH = 32  # rows over which each panel load is amortized


cdef inline void compute_direct_tile(
    const real* x, intp width, const real* panels, intp d, bint take_sqrt, real factor, real* out
) noexcept nogil:
    """DIRECT_ROWS rows against DIRECT_PANELS panels, whose features are interleaved."""
    cdef vf floats[DIRECT_ROWS * DIRECT_PANELS]
    cdef vd doubles[DIRECT_ROWS * DIRECT_PANELS]
    cdef vf float_diff
    cdef vd double_diff
    cdef intp t, r, p, i
    for i in range(DIRECT_ROWS * DIRECT_PANELS):
        floats[i], doubles[i] = vf_splat(0), vd_splat(0)
    for t in range(d):
        for r in range(DIRECT_ROWS):
            for p in range(DIRECT_PANELS):
                i = r * DIRECT_PANELS + p
                if real is float:
                    float_diff = vf_load(panels + p * W) - vf_splat(x[r * width + t])
                    floats[i] = vf_fma(float_diff, float_diff, floats[i])
                else:
                    double_diff = vd_load(panels + p * WD) - vd_splat(x[r * width + t])
                    doubles[i] = vd_fma(double_diff, double_diff, doubles[i])
        panels += DIRECT_PANELS * 4 * W // sizeof(real)
    for i in range(DIRECT_ROWS * DIRECT_PANELS):
        if real is float:
            vf_store(
                out + i * W, (vf_sqrt(floats[i]) if take_sqrt else floats[i]) * vf_splat(factor)
            )
        else:
            vd_store(
                out + i * WD, (vd_sqrt(doubles[i]) if take_sqrt else doubles[i]) * vd_splat(factor)
            )


cdef class Transform(ParallelKernel):
    """Writes `factor` times each distance, or squared distance, to `out`.

    `single` selects float32 arithmetic; the caller has checked that the magnitude permits it. No
    origin is subtracted, so float32 rows and centers are represented exactly.
    """

    cdef DenseMatrix matrix, centers
    cdef const DenseRows* center_rows
    cdef DenseRows rows
    cdef Affine affine
    cdef intp k, width, lanes, itemsize
    cdef char* panels
    cdef char* out
    cdef bint take_sqrt
    cdef double factor

    def __init__(self, DenseMatrix matrix, centers, bint single, pool):
        cdef DenseMatrix center_matrix = DenseMatrix(centers, matrix.rows.scale)
        cdef intp d = matrix.rows.d
        self.matrix, self.rows, self.k, self.pool = matrix, matrix.rows, center_matrix.rows.n, pool
        self.width, self.itemsize = round_up(d, W), 4 if single else 8
        self.lanes = DIRECT_PANELS * 4 * W // self.itemsize
        self.affine.scale = 1
        if single:
            self.affine = matrix.make_affine(<double*>self.alloc_zeros(8 * self.width))
        self.panels = <char*>self.alloc_empty(round_up(self.k, self.lanes) * d * self.itemsize)
        self.centers, self.center_rows = center_matrix, &center_matrix.rows
        self.parallel_for(
            <Task>Transform.pack_panel, self.k, self.lanes, estimate_cost(PACK, self.k, d)
        )

    cdef void pack_panel(self, intp start, intp stop, double* point) noexcept nogil:
        cdef intp j, t, lane, d = self.rows.d, lanes = self.lanes
        cdef char* panel = self.panels + start * d * self.itemsize
        memset(panel, 0, lanes * d * self.itemsize * (stop - start < lanes))
        for j in range(start, stop):
            to_f64(get_row(self.center_rows, j), point)
            lane = j - start
            for t in range(d):
                if self.itemsize == 4:
                    (<float*>panel)[lane + t * lanes] = point[t] * self.affine.scale
                else:
                    (<double*>panel)[lane + t * lanes] = point[t]

    def compute_distances(self, bint take_sqrt, double factor):
        out = np.empty((self.rows.n, self.k), np.float32 if self.itemsize == 4 else np.float64)
        self.out, self.take_sqrt = <char*>get_address(out), take_sqrt
        self.factor = factor / self.affine.scale
        if not take_sqrt:
            self.factor /= self.affine.scale
        cdef double row_cost = estimate_cost(TRANSFORM, self.k * self.itemsize // 4, self.rows.d)
        cdef intp grain = DIRECT_BATCH * <intp>(1 + 4000 / row_cost)
        self.parallel_for(<Task>Transform.fill_rows, self.rows.n, grain, self.rows.n * row_cost)
        return out

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_zeros(DIRECT_BATCH * self.width * self.itemsize)

    cdef void fill_rows(self, intp start, intp stop, void* buffer) noexcept nogil:
        cdef intp first
        for first in range(ceil_div(stop - start, DIRECT_BATCH)):
            first = start + first * DIRECT_BATCH
            if self.itemsize == 4:
                fill_batch(self, first, min(stop - first, <intp>DIRECT_BATCH), <float*>buffer)
            else:
                fill_batch(self, first, min(stop - first, <intp>DIRECT_BATCH), <double*>buffer)


cdef void fill_batch(Transform kernel, intp first, intp count, real* buffer) noexcept nogil:
    cdef intp r, group, panel, size, k = kernel.k, d = kernel.rows.d
    cdef intp lanes = DIRECT_PANELS * 4 * W // sizeof(real)
    cdef real results[DIRECT_ROWS * DIRECT_PANELS * W]
    cdef real* out
    for r in range(count):
        if real is float:
            to_f32(get_row(&kernel.rows, first + r), kernel.affine, buffer + r * kernel.width)
        else:
            to_f64(get_row(&kernel.rows, first + r), buffer + r * kernel.width)
    for panel in reversed(range(ceil_div(k, lanes))):
        size = k - panel * lanes
        for group in range(ceil_div(count, DIRECT_ROWS)):
            compute_direct_tile(
                buffer + group * DIRECT_ROWS * kernel.width, kernel.width,
                <const real*>kernel.panels + panel * lanes * d, d, kernel.take_sqrt,
                <real>kernel.factor, results,
            )
            for r in range(min(count - group * DIRECT_ROWS, <intp>DIRECT_ROWS)):
                out = <real*>kernel.out + (first + group * DIRECT_ROWS + r) * k + panel * lanes
                # The partial last panel is stored first and may overrun into later rows.
                if size >= lanes or (count - group * DIRECT_ROWS - r - 1) * k + size >= lanes:
                    memcpy(out, results + r * lanes, lanes * sizeof(real))
                else:
                    memcpy(out, results + r * lanes, size * sizeof(real))
