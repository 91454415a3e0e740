# The clusters' loads as a function of price changes, estimated from the items' listed choices.
# uses: common/costs common/memory common/parallel priced
from common.loop cimport *

from libc.stdint cimport INT64_MAX

cdef enum:
    CHOICE_BLOCK = 4096  # items per partial sum of gains, independent of the thread count
    LINKS_PER_CLUSTER = 48  # approximate item count from which a load's slope is estimated
    MAX_CG_ITERATIONS = 100  # conjugate gradient iterations per Newton step

cdef extern from *:
    const double STEP_RESIDUAL "1e-3"  # relative squared residual at convergence

cdef struct Choice:
    int first, second
    float extra_cost  # extra cost of `first`, at the scan's prices
    float margin  # cost of `second` minus cost of `first`

cdef struct Link:
    int first, second
    double slope  # weight transferred between the two clusters per unit of price


cdef class Choices(ParallelKernel):
    """Prices are changes since the scan, in the units of scores."""

    cdef intp n, k, n_links
    cdef const int* centers
    cdef const float* extras
    cdef const int64_t* weights
    cdef const float* changes
    cdef double* gains  # by block
    cdef Link* links
    cdef float min_change
    cdef int* labels

    def __init__(self, pool, centers, extras, weights, intp k):
        self.pool, self.n, self.k = pool, len(weights), k
        self.centers = <int*>self.borrow_array(centers, np.int32, self.n * N_CHOICES)
        self.extras = <float*>self.borrow_array(extras, np.float32, self.n * N_CHOICES)
        self.weights = <int64_t*>self.borrow_array(weights, np.int64)
        self.links = <Link*>self.alloc_empty(sizeof(Link) * (self.n + 1))

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_zeros(8 * self.k)

    def compute_loads(self, changes, labels):
        """Label the items. Return the loads, and the sum of weight * the chosen extra cost."""
        cdef intp worker, j
        gains, loads = np.empty(ceil_div(self.n, CHOICE_BLOCK)), np.zeros(self.k, np.int64)
        cdef int64_t* totals = <int64_t*>get_address(loads)
        self.changes = <float*>self.borrow_array(changes, np.float32, self.k)
        self.min_change = self.changes[0]
        for j in range(self.k):
            self.min_change = min(self.min_change, self.changes[j])
        self.labels = <int*>self.borrow_array(labels, np.int32)
        self.gains = <double*>get_address(gains)
        self.parallel_for(
            <Task>Choices.label_block, self.n, CHOICE_BLOCK, estimate_cost(BOUNDS, self.n, 4)
        )
        for worker in range(self.n_scratch):
            for j in range(self.k):
                totals[j] += (<int64_t*>self.scratch[worker])[j]
            memset(self.scratch[worker], 0, 8 * self.k)
        return loads, float(gains.sum())

    cdef void label_block(self, intp start, intp stop, int64_t* loads) noexcept nogil:
        cdef const int* centers = self.centers
        cdef const float* extras = self.extras
        cdef const int64_t* weights = self.weights
        cdef int* labels = self.labels
        cdef int pending[CHOICE_BLOCK]
        cdef double gain = 0
        cdef intp i, p, j, n_pending = 0
        cdef Choice choice
        for i in range(start, stop):
            labels[i] = j = centers[i * N_CHOICES]
            loads[j] += weights[i]
            pending[n_pending] = i
            n_pending += extras[i * N_CHOICES + 1] < self.changes[j] - self.min_change
        for p in range(n_pending):
            i = pending[p]
            choice = self.get_choice(i)
            loads[labels[i]] -= weights[i]
            loads[choice.first] += weights[i]
            labels[i] = choice.first
            gain += <double>choice.extra_cost * weights[i]
        self.gains[start // CHOICE_BLOCK] = gain

    cdef inline Choice get_choice(self, intp i) noexcept nogil:
        cdef const int* centers = self.centers + i * N_CHOICES
        cdef const float* extras = self.extras + i * N_CHOICES
        cdef int64_t key, first = INT64_MAX, second = INT64_MAX
        cdef float values[N_CHOICES]
        cdef intp c
        for c in range(N_CHOICES):
            values[c] = extras[c] + self.changes[centers[c]]
            key = make_sort_key(values[c]) * N_CHOICES + c  # integers are sorted without branches
            first, second = min(first, key), min(second, max(first, key))
        first, second = first & (N_CHOICES - 1), second & (N_CHOICES - 1)
        cdef float margin = values[second] - values[first]
        return Choice(centers[first], centers[second], extras[first], margin)

    def compute_mean_extras(self):
        """Return (2, k): mean extra costs of the second and last choices, over a sample."""
        totals = np.zeros((3, self.k))
        cdef double[:, ::1] sums = totals
        cdef intp i, j, step = 1 + self.n // (2 * LINKS_PER_CLUSTER * self.k)
        cdef const float* extras
        for i in range(self.n // step):
            j, extras = self.centers[i * step * N_CHOICES], self.extras + i * step * N_CHOICES
            sums[0, j] += extras[1]
            sums[1, j] += extras[min(self.k, <intp>N_CHOICES) - 1]
            sums[2, j] += 1
        return totals[:2] / np.maximum(totals[2], 1)

    def link_clusters(self, const double[::1] margins):
        """Link the clusters by the items near their boundaries, at the last prices."""
        cdef double bandwidth, fraction = min(0.5, <double>LINKS_PER_CLUSTER * self.k / self.n)
        cdef intp i, j, n_links = 0
        cdef Choice choice
        with nogil:
            for i in range(self.n):
                j = self.centers[i * N_CHOICES]
                bandwidth = fraction * margins[j]
                if self.extras[i * N_CHOICES + 1] < bandwidth + self.changes[j] - self.min_change:
                    choice = self.get_choice(i)
                    self.links[n_links] = Link(  # halved: both sides of a boundary count
                        choice.first, choice.second, 0.5 * self.weights[i] / bandwidth
                    )
                    n_links += choice.margin < bandwidth
        self.n_links = n_links

    def compute_newton_step(self, const double[::1] surplus, const double[::1] damping):
        """Return the Newton step in prices that cancels `surplus`, by conjugate gradients on the
        links' Laplacian plus `damping`. Infinite damping fixes a price."""
        buffer = np.zeros((5, self.k))
        cdef intp e, j, _, k = self.k
        cdef double* change = <double*>get_address(buffer)
        cdef double* residual = change + k
        cdef double* direction = change + 2 * k
        cdef double* product = change + 3 * k
        cdef double* inverse = change + 4 * k
        cdef double flow, sq_norm, curvature, first_sq_norm = 0, last_sq_norm = INFINITY
        cdef Link link
        with nogil:
            for e in range(self.n_links):
                inverse[self.links[e].first] += self.links[e].slope
                inverse[self.links[e].second] += self.links[e].slope
            for j in range(k):
                inverse[j], residual[j] = 1 / (inverse[j] + damping[j]), surplus[j]
            for _ in range(MAX_CG_ITERATIONS):
                sq_norm = curvature = 0
                for j in range(k):
                    sq_norm += residual[j] * inverse[j] * residual[j]
                first_sq_norm = first_sq_norm or sq_norm
                if not sq_norm > STEP_RESIDUAL * first_sq_norm:
                    break
                for j in range(k):
                    direction[j] = inverse[j] * residual[j] + sq_norm / last_sq_norm * direction[j]
                    product[j] = damping[j] * direction[j] if inverse[j] else 0
                for e in range(self.n_links):
                    link = self.links[e]
                    flow = link.slope * (direction[link.first] - direction[link.second])
                    product[link.first] += flow
                    product[link.second] -= flow
                for j in range(k):
                    curvature += direction[j] * product[j]
                for j in range(k):
                    change[j] += sq_norm / curvature * direction[j]
                    residual[j] -= sq_norm / curvature * product[j]
                last_sq_norm = sq_norm
        return buffer[0]


cdef inline int64_t make_sort_key(float value) noexcept nogil:
    """Return an integer with the same sort order as `value`."""
    cdef int32_t bits
    memcpy(&bits, &value, 4)
    return bits ^ (bits >> 31 & 0x7fffffff)
