# Two-phase seeding's greedy merges. They read only the distances between the candidates.
# uses: memory parallel
from common.loop cimport *

cdef struct MergeRecord:
    # Cluster `source` was merged into `target`; their weights are normalized to sum to 1.
    intp target, source
    double target_weight, source_weight
    double correction  # target_weight * source_weight * their squared distance


cdef class WardMerge(ParallelKernel):
    """Repeatedly merges the min-cost pair, overwriting the constructor's arrays.

    Distances to a merged mean follow from the Lance-Williams formula. Column writes would miss the
    cache, so each row replays the pending merges when it is next read."""

    cdef intp count, n_merged
    cdef double alpha
    cdef double* sq_distances
    cdef const float* input_f32  # the input matrix if it is float32, else NULL
    cdef MergeRecord* merges
    # By cluster.
    cdef double* weights  # positive
    cdef double* spreads
    cdef double* inverse_weights  # NaN after a merge as `source`, so that comparisons fail
    cdef double* min_costs  # cost with its partner; a lower bound once the partner changes
    cdef intp* partners
    cdef intp* n_replayed  # the number of merges applied to its row and its partner
    cdef intp* last_merge  # `n_merged` after its last merge

    def __init__(self, sq_distances, weights, spreads, double alpha, pool):
        cdef intp i, count = len(weights)
        self.count, self.alpha, self.pool = count, alpha, pool
        if sq_distances.itemsize == 4:
            self.input_f32 = <float*>self.borrow_array(sq_distances, np.float32)
            self.sq_distances = <double*>self.alloc_empty(8 * count * count)
        else:
            self.sq_distances = <double*>self.borrow_array(sq_distances, np.float64)
        self.weights = <double*>self.borrow_array(weights, np.float64)
        self.spreads = <double*>self.borrow_array(spreads, np.float64)
        self.merges = <MergeRecord*>self.alloc_empty(sizeof(MergeRecord) * count)
        self.inverse_weights = <double*>self.alloc_empty(8 * count)
        self.min_costs = <double*>self.alloc_empty(8 * (count + WD))
        self.partners = <intp*>self.alloc_empty(sizeof(intp) * count)
        self.n_replayed = <intp*>self.alloc_zeros(sizeof(intp) * count)
        self.last_merge = <intp*>self.alloc_zeros(sizeof(intp) * count)
        for i in range(count):
            self.set_weight(i, self.weights[i])
        for i in range(count + WD):
            self.min_costs[i] = INFINITY

    def merge_clusters(self, intp n_merges):
        """Return the (target, source) pairs, shape (n_merges, 2), and the cost of each merge."""
        pairs, costs = np.empty((n_merges, 2), np.intp), np.empty(n_merges)
        cdef intp* pair = <intp*>get_address(pairs)
        cdef double* cost_data = <double*>get_address(costs)
        cdef intp step, i, j
        self.parallel_for_auto(
            <Task>WardMerge.find_partners, self.count, <double>self.count * self.count
        )
        with nogil:
            for step in range(n_merges):
                i = self.find_min_cost()
                while self.last_merge[self.partners[i]] > self.n_replayed[i]:
                    self.find_partner(i)
                    i = self.find_min_cost()
                i, j = min(i, self.partners[i]), max(i, self.partners[i])
                pair[2 * step], pair[2 * step + 1], cost_data[step] = i, j, self.merge_pair(i, j)
        return pairs, costs

    cdef void find_partners(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp i, index
        for i in range(start, stop):
            for index in range(i * self.count, (i + 1) * self.count if self.input_f32 else 0):
                self.sq_distances[index] = self.input_f32[index]
            self.find_partner(i)

    cdef inline void set_weight(self, intp i, double weight) noexcept nogil:
        self.weights[i], self.inverse_weights[i] = weight, min(1 / weight, DBL_MAX / 2)

    cdef inline double get_ward_cost(self, intp i, intp j) noexcept nogil:
        """Return the increase in inertia from merging clusters i and j."""
        cdef double a = self.weights[i], b = self.weights[j]
        return a / (a + b) * b * self.sq_distances[i * self.count + j]

    cdef inline double estimate_cost(self, intp i, intp j) noexcept nogil:
        return self.alpha * self.get_ward_cost(i, j) + (1 - self.alpha) * (
            self.spreads[i] + self.spreads[j]
        )

    cdef intp find_min_cost(self) noexcept nogil:
        """Return the first argmin of `min_costs`."""
        cdef const double* min_costs = self.min_costs
        cdef double best = INFINITY
        cdef unsigned lane_mask
        cdef intp v, i, index = 0
        for v in range(ceil_div(self.count, WD)):
            lane_mask = vd_le(vd_load(min_costs + v * WD), vd_splat(min(best, DBL_MAX)))
            while lane_mask:
                i = v * WD + first_bit(lane_mask)
                lane_mask &= lane_mask - 1
                if min_costs[i] < best:
                    best, index = min_costs[i], i
        return index

    cdef double* replay_merges(self, intp i) noexcept nogil:
        """Apply the pending merges to row i of `sq_distances`, and return the row."""
        cdef double* sq_distances = self.sq_distances + i * self.count
        cdef MergeRecord merge
        for merge in self.merges[self.n_replayed[i]:self.n_merged]:
            sq_distances[merge.target] = update_sq_distance(
                merge, sq_distances[merge.target], sq_distances[merge.source]
            )
        self.n_replayed[i] = self.n_merged
        return sq_distances

    cdef void find_partner(self, intp i) noexcept nogil:
        cdef const double* sq_distances = self.replay_merges(i)
        cdef const double* spreads = self.spreads
        cdef const double* inverse_weights = self.inverse_weights
        cdef double cost, best = INFINITY, alpha = self.alpha
        cdef vd threshold
        cdef unsigned lane_mask
        cdef intp v, j, partner = i, n_vectors = self.count // WD
        for v in range(n_vectors + 1):
            lane_mask = make_lane_mask(self.count % WD)
            if v < n_vectors:  # division-free form of cost <= best; rejects most lanes
                threshold = vd_splat(1 - alpha) * (vd_splat(spreads[i]) + vd_load(spreads + v * WD))
                threshold = vd_splat(best) - threshold
                threshold = threshold * (
                    vd_splat(inverse_weights[i]) + vd_load(inverse_weights + v * WD)
                )
                lane_mask = vd_le(vd_splat(alpha) * vd_load(sq_distances + v * WD), threshold)
            while lane_mask:
                j = v * WD + first_bit(lane_mask)
                lane_mask &= lane_mask - 1
                cost = self.estimate_cost(i, j)
                if cost < best and j != i and not isnan(inverse_weights[j]):
                    best, partner = cost, j
        self.min_costs[i], self.partners[i] = best, partner

    cdef double merge_pair(self, intp i, intp j) noexcept nogil:
        """Merge j into i. Returns the cost."""
        cdef double* target = self.replay_merges(i)
        cdef const double* source = self.replay_merges(j)
        cdef double cost = self.estimate_cost(i, j), total = self.weights[i] + self.weights[j]
        cdef MergeRecord merge = MergeRecord(
            i, j, self.weights[i] / total, self.weights[j] / total, 0
        )
        cdef intp other
        merge.correction = merge.target_weight * merge.source_weight * target[j]
        self.spreads[i] += self.spreads[j] + self.get_ward_cost(i, j)
        for other in range(self.count):
            target[other] = update_sq_distance(merge, target[other], source[other])
        self.merges[self.n_merged] = merge
        self.n_merged += 1
        self.set_weight(i, total)
        self.inverse_weights[j], self.min_costs[j] = NAN, INFINITY
        self.last_merge[i] = self.last_merge[j] = self.n_replayed[i] = self.n_merged
        self.find_partner(i)
        return cost


cdef inline double update_sq_distance(
    MergeRecord merge, double to_target, double to_source
) noexcept nogil:
    return max(
        merge.target_weight * to_target + merge.source_weight * to_source - merge.correction, 0.0
    )
