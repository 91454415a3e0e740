# One level of a tree: each node's rows are clustered independently, by one thread.
# uses: approximate common/costs common/memory
from common.loop cimport *
from dense.batch cimport *

cdef enum:
    MIN_SEEDING_ROUNDS = 6  # of k-means++ draws: those of one round may fall in the same cluster
    MAX_NODE_TASKS = 2048

cdef struct NodeScratch:
    Batch batch
    Means means
    # The node's sample.
    intp count
    int64_t* rows
    double* weights
    int* labels
    float* sq_distances
    float* new_sq_distances


cdef class NodeSolver(ApproximateSearch):
    cdef const int64_t* starts  # by node: offset in `row_indices`
    cdef const int64_t* center_starts  # by node: offset in `centers`
    cdef const double* uniforms  # by center
    cdef float* centers
    cdef const int64_t* order  # of the nodes, by descending cost, for load balancing
    cdef double* center_weights
    cdef intp max_centers, rows_per_center, n_iterations
    cdef bint labels_all

    def cluster_nodes(
        self, row_indices, sq_distances, starts, center_starts, uniforms, intp rows_per_center,
        intp n_iterations,
        bint labels_all,
    ):
        """Seed each node's centers and iterate on a sample of `rows_per_center` rows per center.

        `sq_distances` are to the rows' node centers. If `labels_all`, they are replaced by those to
        the new centers, which end as the means of all their rows. Return `(centers, weights,
        labels)`.
        """
        cdef intp n = len(row_indices), n_nodes = len(starts) - 1, k = center_starts[n_nodes]
        centers, weights = np.zeros((k, self.layout.width), np.float32), np.zeros(k)
        labels = np.empty(n, np.int32)
        self.centers = <float*>get_address(centers)
        self.center_weights = <double*>get_address(weights)
        self.labels = <int*>get_address(labels)
        self.row_indices = <int64_t*>self.borrow_array(row_indices, np.int64, starts[n_nodes])
        self.sq_distances = <float*>self.borrow_array(sq_distances, np.float32, n)
        self.starts = <int64_t*>self.borrow_array(starts, np.int64)
        self.center_starts = <int64_t*>self.borrow_array(center_starts, np.int64, n_nodes + 1)
        self.uniforms = <double*>self.borrow_array(uniforms, np.float64, k)
        self.max_centers, self.rows_per_center = np.diff(center_starts).max(), rows_per_center
        self.n_iterations = n_iterations
        self.labels_all = labels_all
        order = np.arange(n_nodes)
        if n_nodes <= MAX_NODE_TASKS:
            order = np.argsort(-np.diff(starts) * (4 * W + np.diff(center_starts)))
        self.order = <int64_t*>self.borrow_array(order, np.int64)
        cdef intp n_scored = n + n_iterations * min(n, k * rows_per_center)
        cdef double n_pairs = n_scored * (4.0 * W + self.max_centers)
        cdef double cost = estimate_cost(SCORE, n_pairs, self.rows.d / 4)
        self.parallel_for(
            <Task>NodeSolver.solve_nodes, n_nodes, ceil_div(n_nodes, MAX_NODE_TASKS), cost
        )
        return centers, weights, labels

    cdef void* alloc_scratch(self) except? NULL:
        cdef NodeScratch* scratch = <NodeScratch*>self.alloc_zeros(sizeof(NodeScratch))
        cdef intp size = self.max_centers * self.rows_per_center + 1
        self.init_batch(&scratch.batch)
        self.init_packed(&scratch.means.packed, self.max_centers)
        scratch.rows = <int64_t*>self.alloc_empty(8 * size)
        scratch.weights = <double*>self.alloc_empty(8 * size)
        scratch.labels = <int*>self.alloc_empty(4 * size)
        scratch.sq_distances = <float*>self.alloc_empty(4 * size)
        scratch.new_sq_distances = <float*>self.alloc_empty(4 * size)
        return scratch

    cdef void solve_nodes(self, intp start, intp stop, NodeScratch* scratch) noexcept nogil:
        cdef intp node, k, first, n, m, _
        cdef int* labels
        for node in self.order[start:stop]:
            first = self.center_starts[node]
            k = self.center_starts[node + 1] - self.center_starts[node]
            n, labels = self.starts[node + 1] - self.starts[node], self.labels + self.starts[node]
            scratch.means.values = self.centers + first * self.layout.width
            scratch.means.weights = self.center_weights + first
            self.draw_sample(scratch, node, k * self.rows_per_center, self.uniforms[first])
            self.seed_centers(scratch, k, self.uniforms + first)
            for _ in range(self.n_iterations - (self.labels_all and scratch.count == n)):
                self.run_iteration(
                    scratch, k, scratch.rows, scratch.weights, scratch.count, scratch.labels,
                    scratch.sq_distances,
                )
            if self.labels_all:
                self.run_iteration(
                    scratch, k, self.row_indices + self.starts[node], NULL, n, labels,
                    self.sq_distances + self.starts[node],
                )
                for m in range(n):
                    labels[m] += first

    cdef void draw_sample(
        self, NodeScratch* scratch, intp node, intp size, double u
    ) noexcept nogil:
        """Sample as the flat initialization does: by weight, by inertia term, and uniformly."""
        cdef const int64_t* row_indices = self.row_indices + self.starts[node]
        cdef const float* sq_distances = self.sq_distances + self.starts[node]
        cdef intp m, n_draws, n = self.starts[node + 1] - self.starts[node], n_weighted = 0
        cdef double weight, probability = 1, total_weight = 0, inertia = 0
        for m in range(n if n > size else 0):
            weight = get_weight(self.rows, row_indices[m])
            total_weight, inertia = total_weight + weight, inertia + weight * sq_distances[m]
            n_weighted += weight > 0
        cdef double inertia_rate = size / 3.0 / inertia if inertia > 0 else 0
        cdef double weight_rate = size / 3.0 / total_weight if total_weight > 0 else 0
        cdef double uniform_rate = size / 3.0 / max(n_weighted, 1)
        scratch.count = 0
        for m in range(n):
            weight = get_weight(self.rows, row_indices[m])
            if n > size:
                probability = weight * (weight_rate + inertia_rate * sq_distances[m]) + uniform_rate
            u += probability if weight else 0
            if u >= 1 and scratch.count <= size:
                n_draws = <intp>u
                u -= n_draws
                scratch.rows[scratch.count] = row_indices[m]
                scratch.weights[scratch.count] = weight * n_draws / probability
                scratch.sq_distances[scratch.count] = sq_distances[m]
                scratch.count += 1

    cdef void seed_centers(
        self, NodeScratch* scratch, intp k, const double* uniforms
    ) noexcept nogil:
        """k-means++ with several draws per round. Centers with no row keep an infinite norm."""
        cdef Means* means = &scratch.means
        cdef intp m, j = 0, n_drawn, last, step = W, n_rounds = 0
        cdef double total, u
        while step > 1 and step * MIN_SEEDING_ROUNDS > k:
            step //= 2
        fill_floats(means.packed.norms, round_up(k, W), INFINITY)
        while j < k and n_rounds < 4 * (MIN_SEEDING_ROUNDS + k // step):
            last, total, n_rounds = min(k, j // step * step + step), 0, n_rounds + 1
            for m in range(scratch.count):
                scratch.new_sq_distances[m] = scratch.sq_distances[m] if j else 1
                total += scratch.weights[m] * scratch.new_sq_distances[m]
            if total <= 0:
                break
            u, total, n_drawn = uniforms[k - 1 - j], (last - j) / total, j
            for m in range(scratch.count):
                u += scratch.weights[m] * scratch.new_sq_distances[m] * total
                if u >= 1 and n_drawn < last:
                    u -= <intp>u
                    self.add_to_mean(
                        &scratch.batch, means, n_drawn, scratch.rows[m], scratch.weights[m]
                    )
                    self.pack_mean(&scratch.batch, means, n_drawn)
                    scratch.sq_distances[m], n_drawn = 0, n_drawn + 1
            if n_drawn < k and n_drawn > j:
                self.search_panels(
                    &scratch.batch, &means.packed, j // W, j // W + 1, scratch.rows, scratch.count,
                    scratch.labels, scratch.new_sq_distances, NULL,
                )
                for m in range(scratch.count):
                    if j == 0 or scratch.new_sq_distances[m] < scratch.sq_distances[m]:
                        scratch.sq_distances[m] = scratch.new_sq_distances[m]
            j = n_drawn

    cdef void run_iteration(
        self, NodeScratch* scratch, intp k, const int64_t* rows, const double* weights, intp count,
        int* labels, float* sq_distances,
    ) noexcept nogil:
        cdef Means* means = &scratch.means
        cdef intp m, j, first, last
        memset(means.weights, 0, 8 * k)
        for first in range(ceil_div(count, MAX_BATCH_ROWS)):  # so that rows stay in cache
            first *= MAX_BATCH_ROWS
            last = min(first + MAX_BATCH_ROWS, count)
            self.search_panels(
                &scratch.batch, &means.packed, 0, ceil_div(k, W), rows + first, last - first,
                labels + first, sq_distances + first, NULL,
            )
            for m in range(first, last):
                self.add_to_mean(
                    &scratch.batch, means, labels[m], rows[m],
                    weights[m] if weights else get_weight(self.rows, rows[m]),
                )
        for j in range(k):
            if means.weights[j]:
                self.pack_mean(&scratch.batch, means, j)
