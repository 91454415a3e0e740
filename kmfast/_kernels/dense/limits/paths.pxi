# The minimum-cost assignment within limits, by successive shortest paths between clusters.
# uses: common/costs edges matrix pieces
from common.key_heap cimport *
from common.loop cimport *

cdef enum:
    NO_EDGE = -1  # a step through the hub, or a step whose item is known
    UNLISTED_EDGE = -2  # a step whose edge is not listed yet

cdef struct Visit:
    double bound  # on the cost of the incoming edge
    int source
    int edge
    int item


cdef class ShortestPaths(Edges):
    """Each cluster sends a quota, within its limits, to a hub, which is node k.

    Invariant: each piece is in the cluster of minimum squared distance + price, and a cluster's
    price is above the hub's only at its maximum quota, below only at its minimum. A search raises
    prices until a zero-reduced-cost path joins a surplus to a deficit, and weight moves along it.

    Searches use the edges' bounds, which preserves the invariant. If a bound on the path is below
    the cost, it is made exact and nothing moves. Each search thus reduces the surplus or makes a
    bound exact, and weights are integers, so the algorithm terminates.
    """

    cdef const int64_t* min_quotas
    cdef const int64_t* max_quotas
    cdef int64_t* quotas
    cdef int64_t* surplus
    cdef Visit* visits
    cdef double* distances  # to each node, and then to each cluster's unlisted edges
    cdef KeyHeap frontier
    cdef int* reached
    cdef intp n_reached
    cdef int sink
    cdef double radius  # the distance to `sink`
    cdef double work_done  # by the last search, in edges
    cdef double* wasted_work  # by cluster: the work of searches that failed on its inexact bounds
    cdef int64_t deadline

    def __init__(self, DenseMatrix matrix, pool, row_indices, centers, Pieces pieces):
        self.init_centers(matrix, pool, row_indices, centers, False)
        self.pieces = pieces
        cdef intp j, size = 2 * self.k + 1
        self.visits = <Visit*>self.alloc_empty(sizeof(Visit) * (self.k + 1))
        self.distances = <double*>self.alloc_empty(8 * size)
        self.reached = <int*>self.alloc_empty(4 * size)
        self.wasted_work = <double*>self.alloc_zeros(8 * self.k)
        self.frontier.entries = <HeapEntry*>self.alloc_empty(sizeof(HeapEntry) * size)
        self.frontier.positions = <int*>self.alloc_empty(4 * size)
        for j in range(size):
            self.distances[j] = INFINITY

    def solve_flow(self, prices, min_quotas, max_quotas, quotas, surplus):
        """Update `prices`, `quotas` and `surplus` in place. Entry k is the hub's."""
        self.prices = <double*>self.borrow_array(prices, np.float64, self.k + 1)
        self.min_quotas = <int64_t*>self.borrow_array(min_quotas, np.int64, self.k)
        self.max_quotas = <int64_t*>self.borrow_array(max_quotas, np.int64, self.k)
        self.quotas = <int64_t*>self.borrow_array(quotas, np.int64, self.k)
        self.surplus = <int64_t*>self.borrow_array(surplus, np.int64, self.k + 1)
        self.build_edges()
        cdef int source
        with nogil:
            self.deadline = now() + SIGNAL_CHECK_NS
            for source in range(self.k + 1):
                while self.surplus[source] > 0:
                    self.search_path(source)
                    if self.confirm_path(source):
                        self.shorten_path(source)
                        self.augment_path(source)
                        self.free_arcs()

    cdef inline int check_signals(self) except -1 nogil:
        if now() > self.deadline:
            with gil:
                PyErr_CheckSignals()
            self.deadline = now() + SIGNAL_CHECK_NS
        return 0

    cdef int search_path(self, int source) except -1 nogil:
        """Run Dijkstra's algorithm to the nearest deficit, then raise the nearer nodes' prices."""
        cdef HeapEntry nearest
        cdef intp i, node
        self.check_signals()
        self.frontier.size, self.n_reached, self.radius, self.work_done = 0, 0, INFINITY, 0
        self.enqueue_node(source, 0)
        while self.frontier.size and self.frontier.entries[0].key < self.radius:
            nearest = pop_key(&self.frontier)
            self.work_done += 32 + (self.degree if nearest.index < self.k else self.k)
            if nearest.index < self.k:
                self.expand_cluster(nearest.index, nearest.key)
            elif nearest.index == self.k:
                self.expand_hub(nearest.key)
            else:
                self.check_signals()
                self.expand_unlisted(nearest.index - self.k - 1, nearest.key)
        if self.radius == INFINITY:
            with gil:
                raise ValueError("No assignment satisfies size_min and size_max.")
        for i in range(self.n_reached):
            node = self.reached[i]
            if node <= self.k and self.radius - self.distances[node] > 2 * self.k * MIN_SQUARE:
                self.prices[node] += self.radius - self.distances[node]  # excludes tie penalties
            self.distances[node] = INFINITY
        return 0

    cdef inline void enqueue_node(self, int node, double distance) noexcept nogil:
        if self.distances[node] == INFINITY:
            self.reached[self.n_reached] = node
            self.n_reached += 1
            push_key(&self.frontier, HeapEntry(distance, node))
        else:
            decrease_key(&self.frontier, self.frontier.positions[node], HeapEntry(distance, node))
        self.distances[node] = distance

    cdef inline void relax_edge(
        self, int a, int b, double bound, double base, double min_distance, int edge, int item
    ) noexcept nogil:
        """`base` is a's distance minus its price; `min_distance` is the last popped distance.

        A tie costs MIN_SQUARE, so that the path with the fewest steps is selected. Longer paths
        could move a tiny weight back and forth indefinitely.
        """
        cdef double distance = max(base + (bound + self.prices[b]), min_distance + MIN_SQUARE)
        if seldom(distance < min(self.distances[b], self.radius)):
            self.visits[b] = Visit(bound, a, edge, item)
            self.enqueue_node(b, distance)
            if self.surplus[b] < 0:
                self.sink, self.radius = b, distance

    cdef void expand_cluster(self, int a, double distance) noexcept nogil:
        cdef double base = distance - self.prices[a]
        cdef intp e
        if self.quotas[a] < self.max_quotas[a]:
            self.relax_edge(a, self.k, 0, base, distance, NO_EDGE, -1)
        for e in range(a * self.degree, (a + 1) * self.degree):
            self.relax_edge(a, self.targets[e], self.bounds[e], base, distance, e, -1)
        if base + self.unlisted[a] < self.radius:
            self.enqueue_node(self.k + 1 + a, max(base + self.unlisted[a], distance))

    cdef void expand_hub(self, double distance) noexcept nogil:
        cdef intp b
        for b in range(self.k):
            if self.quotas[b] > self.min_quotas[b]:
                self.relax_edge(self.k, b, 0, distance - self.prices[self.k], distance, NO_EDGE, -1)

    cdef void expand_unlisted(self, int a, double distance) noexcept nogil:
        cdef double base = self.distances[a] - self.prices[a], min_total = INFINITY
        cdef intp b
        if not self.unlisted_bounds:
            self.rebuild_edges(a)
            for b in range(self.k):
                self.relax_edge(
                    a, b, self.main_scratch.min_costs[b], base, distance, NO_EDGE,
                    self.main_scratch.items[b],
                )
            return
        cdef const double* bounds_row = self.unlisted_bounds + a * self.k
        for b in range(self.k):
            min_total = min(min_total, bounds_row[b] + self.prices[b])
            self.relax_edge(a, b, bounds_row[b], base, distance, UNLISTED_EDGE, -1)
        self.unlisted[a] = min_total

    cdef bint confirm_path(self, int source) noexcept nogil:
        """Find an item for each step of the path. Return whether all bounds were tight."""
        cdef int b = self.sink
        cdef bint is_tight = True
        cdef Visit* visit
        cdef double expected
        while b != source:
            visit = self.visits + b
            if visit.edge == UNLISTED_EDGE:
                visit.edge = self.insert_edge(visit.source, b)
            elif visit.edge >= 0 and self.targets[visit.edge] != b:  # since relisted
                visit.edge = self.find_edge(visit.source, b)
                is_tight &= visit.edge >= 0
            if visit.edge >= 0:
                self.make_exact(visit.edge)
                expected = max(visit.bound, self.prices[visit.source] - self.prices[b])
                if self.bounds[visit.edge] <= expected:
                    visit.item = self.arcs[self.edges[visit.edge].top].item
                else:
                    is_tight = False
                    self.add_wasted_work(visit.source)
            b = visit.source
        return is_tight

    cdef void add_wasted_work(self, int a) noexcept nogil:
        """Make all of a's bounds exact once the failed searches have cost as much as doing so."""
        self.wasted_work[a] += self.work_done
        cdef intp n_pairs = (self.pieces.counts[a] + 8) * self.k
        if self.wasted_work[a] > estimate_cost(EXACT_DISTANCE, n_pairs, 4 * self.rows.d):
            self.rebuild_edges(a)
            self.wasted_work[a] = 0

    cdef int find_edge(self, int a, int b) noexcept nogil:
        cdef intp e
        for e in range(a * self.degree, (a + 1) * self.degree):
            if self.targets[e] == b:
                return e
        return -1

    cdef void shorten_path(self, int source) noexcept nogil:
        """Merge two moves of one item into one. Otherwise its intermediate piece, however small,
        would limit the flow and be refilled by each augmentation."""
        cdef int a, b = self.sink
        while b != source:
            a = self.visits[b].source
            while a != source and self.visits[b].item >= 0:
                if self.visits[a].item == self.visits[b].item:
                    self.visits[b].source = self.visits[a].source
                a = self.visits[a].source
            b = self.visits[b].source

    cdef int augment_path(self, int source) except -1 nogil:
        """Move the path's bottleneck capacity from `source` to `sink`."""
        cdef int64_t weight = min(self.surplus[source], -self.surplus[self.sink])
        cdef int index, a, b = self.sink
        while b != source:
            a = self.visits[b].source
            if b == self.k:
                weight = min(weight, self.max_quotas[a] - self.quotas[a])
            elif a == self.k:
                weight = min(weight, self.quotas[b] - self.min_quotas[b])
            else:
                index = self.pieces.find_piece(self.visits[b].item, a)
                weight = min(weight, self.pieces.entries[index].weight)
            b = a
        self.surplus[source] -= weight
        self.surplus[self.sink] += weight
        b = self.sink
        while b != source:
            a = self.visits[b].source
            if b == self.k:
                self.quotas[a] += weight
            elif a == self.k:
                self.quotas[b] -= weight
            else:
                self.move_item(self.visits[b].item, a, b, weight)
            b = a
        return 0

    cdef int move_item(self, int item, int a, int b, int64_t weight) except -1 nogil:
        cdef int index = self.pieces.find_piece(item, a)
        cdef Piece* pieces = self.pieces.entries
        pieces[index].weight -= weight
        if not pieces[index].weight:
            self.delete_piece(index)
        index = self.pieces.find_piece(item, b)
        if index < 0:
            return self.insert_piece(item, b, weight)
        pieces[index].weight += weight
        return 0
