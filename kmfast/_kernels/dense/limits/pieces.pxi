# The weight of each item in each cluster.
# uses: common/memory
from common.base cimport *

cdef struct Piece:
    int item, cluster
    int previous, next  # in the cluster, or -1
    int sibling  # the item's next piece, or -1
    int64_t weight  # 0 if the piece is not in use
    double sq_distance  # the item's squared distance to the cluster's center


cdef class Pieces:
    """An item has at most one piece per cluster. The initial pieces are sorted by cluster."""

    cdef object buffer
    cdef Piece* entries
    cdef intp size, capacity
    cdef int free_head  # head of the list of free indices below `size`
    cdef int[::1] item_heads, cluster_heads
    cdef int64_t[::1] counts  # by cluster

    def __init__(
        self, const int[::1] labels, const double[::1] sq_distances, const int64_t[::1] weights,
        intp k,
    ):
        cdef intp i, j, n = labels.shape[0]
        cdef int index
        self.counts = counts = np.bincount(labels, minlength=k).astype(np.int64)
        cdef int64_t[::1] ends = counts.cumsum()
        self.item_heads, self.cluster_heads = np.empty(n, np.int32), np.full(k, -1, np.int32)
        self.reserve_pieces(n + 2 * k)
        self.size, self.free_head = n, -1
        with nogil:
            for i in reversed(range(n)):
                j = labels[i]
                ends[j] -= 1
                self.item_heads[i] = index = ends[j]
                self.entries[index] = Piece(
                    i, j, -1, self.cluster_heads[j], -1, weights[i], sq_distances[i]
                )
                if self.cluster_heads[j] >= 0:
                    self.entries[index + 1].previous = index
                self.cluster_heads[j] = index

    cdef int reserve_pieces(self, intp capacity) except -1:
        buffer = np.empty(capacity * sizeof(Piece), np.uint8)
        if self.size:
            memcpy(get_address(buffer), self.entries, self.size * sizeof(Piece))
        self.buffer, self.entries, self.capacity = buffer, <Piece*>get_address(buffer), capacity
        return 0

    cdef inline int find_piece(self, int item, int cluster) noexcept nogil:
        """Return the index of the item's piece in `cluster`, or -1."""
        cdef int index = self.item_heads[item]
        while index >= 0 and self.entries[index].cluster != cluster:
            index = self.entries[index].sibling
        return index

    cdef int add_piece(
        self, int item, int cluster, int64_t weight, double sq_distance
    ) except -1 nogil:
        cdef int index = self.free_head, next = self.cluster_heads[cluster]
        if index >= 0:
            self.free_head = self.entries[index].next
        else:
            if self.size == self.capacity:
                with gil:
                    self.reserve_pieces(self.size + self.size // 8 + 1)
            index = self.size
            self.size += 1
        self.entries[index] = Piece(
            item, cluster, -1, next, self.item_heads[item], weight, sq_distance
        )
        if next >= 0:
            self.entries[next].previous = index
        self.item_heads[item] = self.cluster_heads[cluster] = index
        self.counts[cluster] += 1
        return 0

    cdef void remove_piece(self, int index) noexcept nogil:
        cdef Piece* piece = self.entries + index
        cdef int* link = &self.item_heads[piece.item]
        while link[0] != index:
            link = &self.entries[link[0]].sibling
        link[0] = piece.sibling
        if piece.next >= 0:
            self.entries[piece.next].previous = piece.previous
        if piece.previous >= 0:
            self.entries[piece.previous].next = piece.next
        else:
            self.cluster_heads[piece.cluster] = piece.next
        self.counts[piece.cluster] -= 1
        piece.next, self.free_head = self.free_head, index

    def get_assignment(self):
        """Return the labels, and (item, cluster, weight) for each piece of a split item."""
        labels, split = np.empty(self.item_heads.shape[0], np.int32), []
        cdef int[::1] out = labels
        cdef int item, index
        for item in range(out.shape[0]):
            index = self.item_heads[item]
            out[item] = self.entries[index].cluster
            if self.entries[index].sibling >= 0:
                while index >= 0:
                    split.append((item, self.entries[index].cluster, self.entries[index].weight))
                    index = self.entries[index].sibling
        return labels, np.array(split, np.int64).reshape(-1, 3)
