# Selection of the n nearest rows or centers, in exact order.
# uses: memory
from common.base cimport *

cdef enum:
    MAX_COUNTING_SORT = 96  # max neighbors for the O(n^2) `sort_by_counting`

cdef extern from *:
    const int64_t MAGNIFIED "INT64_MIN"  # added to the key of a squared distance < MIN_SQUARE

cdef struct Neighbor:
    int64_t key  # the bits of the squared distance, which preserve its order
    int64_t index

cdef struct Reservoir:
    # Candidates for the n nearest. The capacity is 2n; a full reservoir is truncated to n.
    Neighbor* entries
    intp count
    double sq_radius  # max squared distance of a candidate

cdef struct Ranks:
    # The results: n distances and indices for each query.
    intp n
    char* distances
    char* indices
    bint is_float32, wide_indices  # of `distances`; 64-bit `indices`
    bint cosine
    double scale


cdef inline int64_t encode_key(double sq_distance) noexcept nogil:
    cdef int64_t key
    memcpy(&key, &sq_distance, 8)
    return key


cdef inline double decode_key(int64_t key) noexcept nogil:
    """Return the squared distance, which remains magnified if key < 0."""
    cdef double sq_distance
    key &= ~MAGNIFIED
    memcpy(&sq_distance, &key, 8)
    return sq_distance


cdef inline double get_key_radius(int64_t key) noexcept nogil:
    return MIN_SQUARE if key < 0 else decode_key(key)


cdef inline double unmagnify_key(int64_t key) noexcept nogil:
    """The squared distance in working units, which may underflow."""
    return decode_key(key) / MAGNIFICATION / MAGNIFICATION if key < 0 else decode_key(key)


cdef inline bint is_ranked_before(Neighbor a, Neighbor b) noexcept nogil:
    return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index))


cdef void sort_neighbors(Neighbor* entries, intp count, Neighbor* scratch) noexcept nogil:
    """Sort `entries` by (key, index). `scratch` must have capacity for `count` entries."""
    cdef intp a = 0, b = count // 2, half = count // 2
    cdef bint use_right
    if count <= MAX_COUNTING_SORT:
        sort_by_counting(entries, count, scratch)
        return
    sort_neighbors(entries, half, scratch)
    sort_neighbors(entries + half, count - half, scratch)
    memcpy(scratch, entries, half * sizeof(Neighbor))
    while a < half:
        use_right = b < count and is_ranked_before(entries[b], scratch[a])
        entries[a + b - half] = (entries + b if use_right else scratch + a)[0]
        a, b = a + 1 - use_right, b + use_right


cdef inline void sort_by_counting(Neighbor* entries, intp count, Neighbor* scratch) noexcept nogil:
    """Rank by key prefix without branches, then order equal prefixes by insertion sort."""
    cdef int key_prefixes[MAX_COUNTING_SORT]
    cdef int ranks[MAX_COUNTING_SORT]
    cdef vi prefixes, n_smaller
    cdef intp i, j, v
    for v in range(ceil_div(count, W)):
        vi_store(key_prefixes + v * W, vi_splat(0))
    for i in range(count):
        key_prefixes[i] = max(entries[i].key, 0) >> 39 << 7 | i
    for v in range(ceil_div(count, W)):
        prefixes, n_smaller = vi_load(key_prefixes + v * W), vi_splat(0)
        for i in range(count):
            n_smaller = n_smaller - (vi_splat(key_prefixes[i]) - prefixes >> 31)
        vi_store(ranks + v * W, n_smaller)
    for i in range(count):
        scratch[ranks[i]] = entries[i]
    for i in range(count):
        j = i
        while j and seldom(is_ranked_before(scratch[i], entries[j - 1])):
            entries[j] = entries[j - 1]
            j -= 1
        entries[j] = scratch[i]


cdef inline void offer_neighbor(
    Reservoir* reservoir, intp n, Neighbor neighbor, Neighbor* scratch
) noexcept nogil:
    reservoir.entries[reservoir.count] = neighbor
    reservoir.count += 1
    if reservoir.count == 2 * n:
        sort_neighbors(reservoir.entries, 2 * n, scratch)
        reservoir.count, reservoir.sq_radius = n, get_key_radius(reservoir.entries[n - 1].key)


cdef Reservoir* make_reservoirs(Memory memory, intp count, intp n) except NULL:
    cdef Reservoir* reservoirs = <Reservoir*>memory.alloc_empty(count * sizeof(Reservoir))
    cdef Neighbor* entries = <Neighbor*>memory.alloc_empty(count * 2 * n * sizeof(Neighbor))
    cdef intp j
    for j in range(count):
        reservoirs[j] = Reservoir(entries + 2 * n * j, 0, INFINITY)
    return reservoirs


cdef Ranks make_ranks(Memory memory, distances, indices, bint cosine, double scale) except *:
    return Ranks(
        distances.shape[1], <char*>memory.borrow_array(distances, distances.dtype),
        <char*>memory.borrow_array(indices, indices.dtype, distances.size), distances.itemsize == 4,
        indices.itemsize == 8, cosine, scale,
    )


cdef void store_ranks(Ranks ranks, intp query, const Neighbor* nearest) noexcept nogil:
    """Store the results of `query` in input units: the distance, or 1 - cos."""
    cdef double value, unscale, inverse = 1 / ranks.scale
    cdef intp i
    for i in range(ranks.n):
        value, unscale = decode_key(nearest[i].key), 1 / MAGNIFICATION if nearest[i].key < 0 else 1
        value = value * unscale * unscale / 2 if ranks.cosine else sqrt(value) * inverse * unscale
        if ranks.is_float32:
            (<float*>ranks.distances)[query * ranks.n + i] = value
        else:
            (<double*>ranks.distances)[query * ranks.n + i] = value
        if ranks.wide_indices:
            (<int64_t*>ranks.indices)[query * ranks.n + i] = nearest[i].index
        else:
            (<int*>ranks.indices)[query * ranks.n + i] = nearest[i].index


cdef void store_tie(Ranks ranks, intp query, Neighbor* scratch) noexcept nogil:
    """Store the results of a zero row under cosine, whose distances are all 1."""
    cdef intp i
    for i in range(ranks.n):
        scratch[i] = Neighbor(encode_key(2), i)
    store_ranks(ranks, query, scratch)
