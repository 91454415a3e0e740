# The costs of moving an item between clusters, evaluated lazily.
#
# An arc is one item's move, and its cost the increase in squared distance. The edge from a to b has
# the minimum cost of a's items, at any prices. It stores a heap of some arcs, and a lower bound on
# the costs of all others. A cluster lists `degree` edges, and a lower bound on cost + price for the
# rest, which stays valid because prices only increase.
# uses: exact pieces priced tile
from common.key_heap cimport *
from common.loop cimport *
from common.top2 cimport *
from dense.batch cimport *

cdef enum:
    MIN_DEGREE = 32
    MAX_DEGREE = 256  # above this, relaxing all edges is slower than listing them on demand
    MAX_UNLISTED_BOUNDS = 1 << 24  # entries of `unlisted_bounds`
    MAX_COLLECTED_ARCS = 4096  # per call of `collect_arcs`

cdef struct Arc:
    double cost
    int item
    int left, right  # in a skew heap, or -1

cdef struct Edge:
    double bound
    int top  # minimum-cost arc, or -1. Arcs of removed items are deleted on reaching the top
    int n_collected

cdef struct EdgeScratch:
    # For one source cluster, by center: the minimum cost, its item, and the second smallest cost.
    Batch batch
    double* min_costs
    double* second_costs
    int* items
    float* top_scores  # the same by panel, as scores: a Top2 each
    KeyHeap heap


cdef class Edges(PricedCenters):
    cdef Pieces pieces
    cdef double* prices
    cdef intp degree, n_edges
    cdef EdgeScratch* main_scratch  # for the serial code
    # By edge, ordered by source cluster.
    cdef Edge* edges
    cdef int* targets
    cdef double* bounds  # at most the cost
    cdef double* unlisted  # by cluster
    cdef double* unlisted_bounds  # k x k or NULL; infinite for listed edges
    # Arc e is reserved for edge e, so that it can always be made exact. Other arcs are shared.
    cdef Arc* arcs
    cdef int n_arcs, arc_capacity, free_head

    cdef int build_edges(self) except -1:
        self.degree = self.k - 1
        if self.k > MAX_DEGREE:
            self.degree = min(max(self.n // self.k, <intp>MIN_DEGREE), <intp>MAX_DEGREE)
        self.n_edges = self.k * self.degree
        self.arc_capacity = 2 * self.n_edges + self.n // 2 + MAX_COLLECTED_ARCS
        self.edges = <Edge*>self.alloc_empty(sizeof(Edge) * self.n_edges)
        self.targets = <int*>self.alloc_empty(4 * self.n_edges)
        self.bounds = <double*>self.alloc_empty(8 * self.n_edges)
        self.unlisted = <double*>self.alloc_empty(8 * self.k)
        if self.degree < self.k - 1 and self.k * self.k <= MAX_UNLISTED_BOUNDS:
            self.unlisted_bounds = <double*>self.alloc_empty(8 * self.k * self.k)
        self.arcs = <Arc*>self.alloc_empty(sizeof(Arc) * self.arc_capacity)
        self.n_arcs, self.free_head = self.n_edges, -1
        self.parallel_for(<Task>Edges.score_clusters, self.k, 1, self.estimate_pass_cost())
        self.main_scratch = <EdgeScratch*>self.scratch[0]
        return 0

    cdef void* alloc_scratch(self) except? NULL:
        cdef EdgeScratch* scratch = <EdgeScratch*>self.alloc_zeros(sizeof(EdgeScratch))
        make_batch(&scratch.batch, self, &self.packed, MIN_BATCH_ROWS, self.packed.count)
        scratch.min_costs = <double*>self.alloc_empty(8 * self.k)
        scratch.second_costs = <double*>self.alloc_empty(8 * self.k)
        scratch.items = <int*>self.alloc_empty(4 * self.k)
        scratch.top_scores = <float*>self.alloc_empty(sizeof(Top2) * self.packed.count)
        scratch.heap.entries = <HeapEntry*>self.alloc_empty(
            sizeof(HeapEntry) * (MAX_COLLECTED_ARCS + 1)
        )
        return scratch

    cdef void score_clusters(self, intp start, intp stop, EdgeScratch* scratch) noexcept nogil:
        cdef Top2* top_scores = <Top2*>scratch.top_scores
        cdef Batch* batch = &scratch.batch
        cdef const Piece* pieces
        cdef const float* lanes
        cdef vf assigned, costs
        cdef vi items
        cdef intp a, b, r, item, panel, count, prefetch_distance = get_prefetch_distance(batch)
        for a in range(start, stop):
            pieces = self.pieces.entries + self.pieces.cluster_heads[a]
            count = self.pieces.counts[a]
            for panel in range(self.packed.count):
                top_scores[panel] = empty_top2()
            while count:
                batch.count = 0
                for r in range(min(count, batch.capacity)):
                    item = pieces[min(r + prefetch_distance, count - 1)].item
                    prefetch_row(self.rows, self.row_indices[item])
                    load_row(batch, self.rows, self.matrix.codes, self.row_indices[pieces[r].item])
                score_all(batch)
                for r in range(batch.count):
                    items = vi_splat(pieces[r].item)
                    assigned = vf_splat(
                        <float>(pieces[r].sq_distance * self.unit) * ROUND_UP + SCORE_UNDERFLOW
                    )
                    for panel in range(self.packed.count):
                        costs = vf_load(get_scores(batch, r) + panel * W)
                        costs = costs * vf_splat(ROUND_DOWN) - assigned
                        top_scores[panel] = top2_update(top_scores[panel], costs, items)
                pieces, count = pieces + batch.count, count - batch.count
            for b in range(self.k):
                lanes = scratch.top_scores + b // W * 3 * W + b % W
                scratch.min_costs[b] = lanes[0] / self.unit
                scratch.second_costs[b] = lanes[W] / self.unit
                scratch.items[b] = (<const int*>lanes)[2 * W]
            self.list_edges(a, scratch)

    cdef void rebuild_edges(self, int a) noexcept nogil:
        """Relist a's edges at the current prices. `main_scratch` receives all exact costs."""
        cdef EdgeScratch* scratch = self.main_scratch
        cdef int index = self.pieces.cluster_heads[a]
        cdef Piece piece
        cdef double cost
        cdef Row row
        cdef intp b
        for b in range(self.k):
            scratch.min_costs[b] = scratch.second_costs[b] = INFINITY
        while index >= 0:
            piece = self.pieces.entries[index]
            row = self.convert_row(piece.item)
            for b in range(self.k):
                cost = compute_sq_distance(row, get_point(&self.packed, b), 1) - piece.sq_distance
                if cost < scratch.min_costs[b]:
                    scratch.items[b] = piece.item
                scratch.second_costs[b] = min(
                    scratch.second_costs[b], max(scratch.min_costs[b], cost)
                )
                scratch.min_costs[b] = min(scratch.min_costs[b], cost)
            index = piece.next
        for b in range(a * self.degree, (a + 1) * self.degree):
            self.drop_arcs(b)
        self.list_edges(a, scratch)

    cdef inline Row convert_row(self, int item) noexcept nogil:
        to_f64(get_row(self.rows, self.row_indices[item]), self.main_scratch.batch.point)
        return Row(<const char*>self.main_scratch.batch.point, self.rows.d, FLOAT64, 1, NULL)

    cdef void list_edges(self, int a, EdgeScratch* scratch) noexcept nogil:
        cdef KeyHeap* heap = &scratch.heap
        cdef bint lists_all = self.degree == self.k - 1
        cdef intp b, e, slot
        cdef double cost
        heap.size, self.unlisted[a] = 0, INFINITY
        if not lists_all:
            scratch.min_costs[a] = INFINITY
            for b in range(self.k):
                if b != a:
                    collect_min_keys(
                        heap, self.degree + 1, scratch.min_costs[b] + self.prices[b], b
                    )
            self.unlisted[a] = -heap.entries[0].key
        if self.unlisted_bounds:
            memcpy(self.unlisted_bounds + a * self.k, scratch.min_costs, 8 * self.k)
        for slot in range(self.degree):
            e = a * self.degree + slot
            b = slot + (slot >= a) if lists_all else heap.entries[slot + 1].index
            self.targets[e], self.edges[e] = b, Edge(scratch.second_costs[b], -1, 0)
            if self.unlisted_bounds:
                self.unlisted_bounds[a * self.k + b] = INFINITY
            if scratch.min_costs[b] < INFINITY:
                cost = self.compute_cost(scratch.items[b], b)
                cost -= self.pieces.entries[self.pieces.find_piece(scratch.items[b], a)].sq_distance
                self.arcs[e], self.edges[e].top = Arc(cost, scratch.items[b], -1, -1), e
            self.set_bound(e)

    cdef int insert_edge(self, int a, int b) noexcept nogil:
        """Replace a's edge of maximum bound + price with the edge to b; return its index."""
        cdef double* bounds_row = self.unlisted_bounds + a * self.k
        cdef double max_total = -INFINITY
        cdef intp e, index = a * self.degree
        for e in range(a * self.degree, (a + 1) * self.degree):
            if self.bounds[e] + self.prices[self.targets[e]] > max_total:
                index, max_total = e, self.bounds[e] + self.prices[self.targets[e]]
        self.drop_arcs(index)
        bounds_row[self.targets[index]] = self.bounds[index]
        self.unlisted[a] = min(self.unlisted[a], max_total)
        self.targets[index], self.edges[index] = b, Edge(bounds_row[b], -1, 0)
        self.bounds[index] = bounds_row[b]
        bounds_row[b] = INFINITY
        return index

    cdef inline void set_bound(self, intp e) noexcept nogil:
        cdef Edge edge = self.edges[e]
        self.bounds[e] = edge.bound if edge.top < 0 else min(edge.bound, self.arcs[edge.top].cost)

    cdef void make_exact(self, intp e) noexcept nogil:
        """Make `bounds[e]` the exact cost, that of the top arc, unless the cluster is empty."""
        self.drop_stale_arcs(e)
        cdef Edge* edge = self.edges + e
        if edge.bound < INFINITY and (edge.top < 0 or self.arcs[edge.top].cost > edge.bound):
            self.collect_arcs(e)

    cdef void collect_arcs(self, intp e) noexcept nogil:
        """Evaluate all of the cluster's items and store the minimum-cost arcs, more on each
        call."""
        cdef Edge* edge = self.edges + e
        cdef KeyHeap heap = KeyHeap(self.main_scratch.heap.entries, NULL, 0)
        cdef const Piece* pieces = self.pieces.entries
        cdef DenseRows rows = self.rows[0]
        cdef const double* point = get_point(&self.packed, self.targets[e])
        cdef int index = self.pieces.cluster_heads[e // self.degree], prefetch_index = index
        cdef intp _, heap_size = 4 + self.pieces.counts[e // self.degree] // 128
        cdef HeapEntry arc
        cdef double cost
        edge.n_collected = heap_size = min(
            max(heap_size, 4 * edge.n_collected), <intp>MAX_COLLECTED_ARCS
        )
        for _ in range(get_prefetch_rows(&rows)):
            prefetch_index = pieces[prefetch_index].next if prefetch_index >= 0 else -1
        while index >= 0:
            if prefetch_index >= 0:
                prefetch_row(&rows, self.row_indices[pieces[prefetch_index].item])
                prefetch_index = pieces[prefetch_index].next
            cost = compute_sq_distance(
                get_row(&rows, self.row_indices[pieces[index].item]), point, 1
            )
            collect_min_keys(&heap, heap_size, cost - pieces[index].sq_distance, pieces[index].item)
            index = pieces[index].next
        self.drop_arcs(e)
        edge.bound = -heap.entries[0].key if heap.size == heap_size else INFINITY
        while heap.size:
            arc = pop_key(&heap)
            self.add_arc(e, -arc.key, arc.index, self.alloc_arc() if heap.size else e)
        self.set_bound(e)

    cdef int insert_piece(self, int item, int b, int64_t weight) except -1 nogil:
        """Add a piece of `item` to cluster b, which must have none."""
        cdef double* sq_distances = self.main_scratch.min_costs
        cdef double* bounds_row
        cdef Row row = self.convert_row(item)
        cdef intp j, e
        for j in range(self.k):
            sq_distances[j] = compute_sq_distance(row, get_point(&self.packed, j), 1)
        cdef double cost, min_total = INFINITY, assigned = sq_distances[b]
        self.pieces.add_piece(item, b, weight, assigned)
        for e in range(b * self.degree, (b + 1) * self.degree):
            cost, sq_distances[self.targets[e]] = sq_distances[self.targets[e]] - assigned, INFINITY
            if cost < self.edges[e].bound:
                self.add_arc(e, cost, item, self.alloc_arc())
                self.set_bound(e)
        if self.degree < self.k - 1:
            sq_distances[b] = INFINITY
            for j in range(self.k):
                min_total = min(min_total, sq_distances[j] - assigned + self.prices[j])
            self.unlisted[b] = min(self.unlisted[b], min_total)
        if self.unlisted_bounds:
            bounds_row = self.unlisted_bounds + b * self.k
            for j in range(self.k):
                bounds_row[j] = min(bounds_row[j], sq_distances[j] - assigned)
        return 0

    cdef void delete_piece(self, int index) noexcept nogil:
        cdef Piece piece = self.pieces.entries[index]
        cdef intp e
        self.pieces.remove_piece(index)
        for e in range(piece.cluster * self.degree, (piece.cluster + 1) * self.degree):
            if self.edges[e].top >= 0 and self.arcs[self.edges[e].top].item == piece.item:
                self.drop_stale_arcs(e)

    cdef void drop_stale_arcs(self, intp e) noexcept nogil:
        cdef Edge* edge = self.edges + e
        cdef int cluster = e // self.degree
        while edge.top >= 0 and self.pieces.find_piece(self.arcs[edge.top].item, cluster) < 0:
            self.drop_top(edge)
        self.set_bound(e)

    cdef void drop_arcs(self, intp e) noexcept nogil:
        while self.edges[e].top >= 0:
            self.drop_top(self.edges + e)

    cdef void free_arcs(self) noexcept nogil:
        """If the shared arcs are exhausted, reset each edge to its bound."""
        cdef intp e
        if self.free_head < 0 and self.n_arcs == self.arc_capacity:
            for e in range(self.n_edges):
                self.edges[e] = Edge(self.bounds[e], -1, 0)
            self.n_arcs = self.n_edges

    cdef inline int alloc_arc(self) noexcept nogil:
        """Return the index of a free arc, or -1."""
        cdef int index = self.free_head
        if index >= 0:
            self.free_head = self.arcs[index].left
        elif self.n_arcs < self.arc_capacity:
            index = self.n_arcs
            self.n_arcs += 1
        return index

    cdef inline void add_arc(self, intp e, double cost, int item, int index) noexcept nogil:
        if index < 0:
            self.edges[e].bound = min(self.edges[e].bound, cost)
        else:
            self.arcs[index] = Arc(cost, item, -1, -1)
            self.edges[e].top = meld_arcs(self.arcs, index, self.edges[e].top)

    cdef inline void drop_top(self, Edge* edge) noexcept nogil:
        cdef int index = edge.top
        edge.top = meld_arcs(self.arcs, self.arcs[index].left, self.arcs[index].right)
        if index >= self.n_edges:
            self.arcs[index].left, self.free_head = self.free_head, index


cdef int meld_arcs(Arc* arcs, int heap_a, int heap_b) noexcept nogil:
    """Merge two skew heaps (Sleator and Tarjan 1986)."""
    cdef int root = -1, right
    cdef int* link = &root
    while heap_a >= 0 and heap_b >= 0:
        if arcs[heap_b].cost < arcs[heap_a].cost:
            heap_a, heap_b = heap_b, heap_a
        link[0], right = heap_a, arcs[heap_a].right
        arcs[heap_a].right, link = arcs[heap_a].left, &arcs[heap_a].left
        heap_a = right
    link[0] = max(heap_a, heap_b)
    return root
