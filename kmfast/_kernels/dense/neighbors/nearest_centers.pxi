# The n nearest centers of each row: scores prune centers, and float64 orders the candidates.
# uses: argmin base common/costs common/memory common/neighbors exact tile two_level
from dense.block cimport *

cdef enum:
    BUCKETS_PER_NEIGHBOR = 4  # fewer buckets put the nearest centers in one bucket more often
    MAX_RANKING_BYTES = 1 << 19  # for a batch's scores, which are read twice

cdef struct RankingScratch:
    # Per-thread scratch for one row.
    float* minima
    uint64_t* words  # a bit for each score
    int* starts  # the index of each word's first score
    int* score_indices
    int* ambiguous
    Neighbor* entries
    Neighbor* sort_buffer

cdef struct RankingBlock:
    Block block
    RankingScratch ranking


cdef inline Neighbor measure_pair(Row row, const double* point, intp index) noexcept nogil:
    cdef double sq_distance = compute_sq_distance(row, point, 1)
    if seldom(sq_distance < MIN_SQUARE):
        sq_distance = compute_sq_distance(row, point, MAGNIFICATION)
        return Neighbor(MAGNIFIED + encode_key(sq_distance), index)
    return Neighbor(encode_key(sq_distance), index)


cdef float estimate_nth_score(
    const float* scores, intp n_vectors, float offset, intp n, float* minima
) noexcept nogil:
    """Return a limit with at least n, and close to n, of `scores + offset` at or below it, or
    infinity.

    The min of each bucket of indices is a distinct score, so counting the minima is sufficient.
    """
    cdef intp v, g, count, size = min(ceil_div(BUCKETS_PER_NEIGHBOR * n, W), n_vectors)
    cdef vf bucket_min, low = vf_splat(INFINITY), high = vf_splat(0)
    for g in range(size):
        bucket_min, v = vf_load(scores + g * W), g + size
        while v < n_vectors:
            bucket_min = vf_min(bucket_min, vf_load(scores + v * W))
            v += size
        bucket_min = vf_max(bucket_min + vf_splat(offset), vf_splat(FLT_MIN))
        vf_store(minima + g * W, bucket_min)
        low, high = vf_min(low, bucket_min), vf_max(high, bucket_min)
    # Bisect on the bit patterns, which are monotonic for positive floats.
    cdef float limits[3]
    cdef uint32_t bits[3]
    limits[0], limits[1], limits[2] = vf_reduce_min(low), 0, -vf_reduce_min(-high)
    memcpy(bits, limits, 12)
    cdef uint32_t middle, low_bits = bits[0] - 1, high_bits = bits[2]
    cdef float limit
    while high_bits - low_bits > 1:
        middle, count = (low_bits + high_bits) // 2, 0
        memcpy(&limit, &middle, 4)
        for g in range(size):
            count += count_bits(vf_le(vf_load(minima + g * W), vf_splat(limit)))
        if <size_t>(count - n) <= <size_t>n // 16:
            return limit
        low_bits += (middle - low_bits) & -<uint32_t>(count < n)
        high_bits -= (high_bits - middle) & -<uint32_t>(count >= n)
    memcpy(&limit, &high_bits, 4)
    return limit


cdef intp list_scores_within(
    const float* scores, intp n_vectors, float limit, const RankingScratch* ranking
) noexcept nogil:
    """Write the indices of the finite scores <= `limit` to `score_indices`, branch-free."""
    cdef uint64_t* words = ranking.words
    cdef int* starts = ranking.starts
    cdef int* score_indices = ranking.score_indices
    cdef vf max_score = vf_splat(min(limit, FLT_MAX))
    cdef uint64_t word
    cdef intp i, v, n_remaining, n_words = 0, count = 0, size = n_vectors * W
    for i in range(ceil_div(size, 64)):
        word = 0
        for v in range(64 // W):
            word |= <uint64_t>vf_le(vf_load(scores + 64 * i + v * W), max_score) << v * W
        if size - 64 * i < 64:
            word &= (<uint64_t>1 << size - 64 * i) - 1
        words[n_words], starts[n_words] = word, 64 * i
        n_words += word != 0
    while n_words:
        n_remaining = 0
        for i in range(n_words):
            word = words[i]
            score_indices[count + i] = starts[i] + first_bit64(word)
            word &= word - 1
            words[n_remaining], starts[n_remaining] = word, starts[i]
            n_remaining += word != 0
        count, n_words = count + n_words, n_remaining
    return count


cdef inline float get_score_radius(const Batch* batch, intp r, float score) noexcept nogil:
    """Return an upper bound on the distance from row r to any center scoring at most `score`."""
    return vf_first_lane(get_upper_bounds(
        batch.packed, vf_splat(score), vf_splat(batch.stats[r].norm), vf_splat(get_margin(batch, r))
    ))


cdef class NearestCenters(TwoLevel):
    """Scores every center or, if the plan has ball probes, the panels that they do not prune."""

    cdef Ranks ranks
    cdef bint has_probes

    def find_neighbors(self, centers, distances, indices):
        """Fill `distances` and `indices` with each row's nearest `centers`."""
        self.ranks = make_ranks(
            self, distances, indices, self.rows.inverse_norms != NULL, self.rows.scale
        )
        self.cost += estimate_cost(EXACT_DISTANCE, indices.size, 300 + 4 * self.rows.d)
        self.block_size = min(self.block_size, round_up(ceil_div(VALUES_GRAIN, self.ranks.n), TILE))
        self.assign_labels(centers)

    cdef int init_state(self) except -1:
        self.has_probes = self.state.plan.probes is not None
        return TwoLevel.init_state(self) if self.has_probes else 0

    cdef int finish_packing(self) except -1:
        if self.has_probes:
            return TwoLevel.finish_packing(self)
        return DenseAssigner.finish_packing(self)

    cdef void* alloc_scratch(self) except? NULL:
        cdef RankingBlock* scratch = <RankingBlock*>self.alloc_zeros(sizeof(RankingBlock))
        cdef Batch* batch = &scratch.block.batch
        cdef intp n = self.ranks.n, size = self.packed.count * W
        scratch.block = (<Block*>(
            TwoLevel.alloc_scratch(self) if self.has_probes else self.alloc_block(0)
        ))[0]
        if not self.has_probes:
            batch.capacity = min(
                round_up(ceil_div(MAX_RANKING_BYTES, 4 * size), TILE), batch.capacity
            )
            batch.scores = <float*>self.alloc_empty(4 * (batch.capacity * size + 64))
        scratch.ranking = RankingScratch(
            <float*>self.alloc_empty(4 * (BUCKETS_PER_NEIGHBOR * (n + W) + W)),
            <uint64_t*>self.alloc_empty(8 * (size // 64 + 1)),
            <int*>self.alloc_empty(4 * (size // 64 + 1)),
            <int*>self.alloc_empty(4 * size), <int*>self.alloc_empty(4 * size),
            <Neighbor*>self.alloc_empty(size * sizeof(Neighbor)),
            <Neighbor*>self.alloc_empty((size // 2 + MAX_COUNTING_SORT + n) * sizeof(Neighbor)),
        )
        return scratch

    cdef void scan_rows(self, Block* block, const int* pending, intp count) noexcept nogil:
        cdef Batch* batch = &block.batch
        cdef ProbeScratch* probe_scratch = <ProbeScratch*>block.extra
        cdef const RankingScratch* ranking = &(<RankingBlock*>block).ranking
        cdef intp r, first = block.start, stop = block.start + count
        while first < stop:
            batch.count = 0
            for r in range(first, min(stop, first + batch.capacity)):
                load_row(batch, self.rows, self.matrix.codes, r)
            first += batch.count
            if self.has_probes:
                self.score_probes(&probe_scratch.batch, batch.count)
            else:
                prefetch_next_batch(batch, self.rows, self.matrix.codes, first)
                score_all(batch)
            for r in range(batch.count):
                if self.has_probes:
                    self.score_near_panels(batch, &probe_scratch.batch, r, ranking)
                self.rank_centers(batch, r, ranking)

    cdef void score_near_panels(
        self, Batch* batch, const Batch* probe_batch, intp r, const RankingScratch* ranking
    ) noexcept nogil:
        """Score the min-bound panels, then every panel that could improve on their n-th score."""
        cdef float* bounds = probe_batch.scores + r * self.n_vectors * W
        cdef intp v, first = 0, end, n = self.ranks.n, n_panels = self.packed.count
        cdef vf radius, max_scores, norm = vf_splat(probe_batch.stats[r].norm)
        cdef vf limit = vf_splat(estimate_nth_score(
            bounds, self.n_vectors, probe_batch.stats[r].norm, FIRST_PANELS + 4 * n // W,
            ranking.minima
        ))
        for v in range(self.n_vectors):
            first = append_lanes(batch.slot_panel, first, v * W, (
                vf_le(vf_load(bounds + v * W) + norm, limit) & make_lane_mask(n_panels - v * W)
            ))
        for v in range(first):
            bounds[batch.slot_panel[v]] = NAN  # NaN fails the comparison below
        score_listed(batch, r, 0, first)
        limit = vf_splat(get_margin(probe_batch, r) + get_score_radius(
            batch, r, estimate_nth_score(batch.scores, first, 0, n, ranking.minima)
        ))
        end = first
        for v in range(self.n_vectors):
            radius = limit + vf_load(self.radii + v * W)
            max_scores = radius * radius * vf_splat(ROUND_UP * ROUND_UP)
            end = append_lanes(batch.slot_panel, end, v * W, (
                vf_le(vf_load(bounds + v * W) + norm, max_scores) & make_lane_mask(n_panels - v * W)
            ))
        score_listed(batch, r, first, end)
        batch.first_slot[r], batch.first_slot[r + 1] = 0, end
        batch.n_distances += end * W

    cdef void rank_centers(
        self, Batch* batch, intp r, const RankingScratch* ranking
    ) noexcept nogil:
        """Evaluate the n min-score centers in float64, then every center that could be nearer."""
        cdef Row row = get_row(self.rows, batch.rows[r])
        if row.scale == 0:
            store_tie(self.ranks, batch.rows[r], ranking.sort_buffer)
            return
        cdef const float* scores = get_scores(batch, r)
        cdef int* score_indices = ranking.score_indices
        cdef int* ambiguous = ranking.ambiguous
        cdef intp i, score_index, n_slots = batch.first_slot[r + 1] - batch.first_slot[r]
        cdef intp n_low = 0, n_ambiguous = 0, n_reranked = 0
        cdef float margin = get_margin(batch, r)
        cdef float limit = estimate_nth_score(scores, n_slots, 0, self.ranks.n, ranking.minima)
        for i in range(list_scores_within(
            scores, n_slots, get_max_score(get_score_radius(batch, r, limit), margin), ranking
        )):
            score_index = score_indices[n_low] = ambiguous[n_ambiguous] = score_indices[i]
            n_low += scores[score_index] <= limit
            n_ambiguous = i + 1 - n_low
        if row.kind == FLOAT32 and row.scale == 1:
            to_f64(make_unscaled_row(row, FLOAT32), batch.point)
        else:
            to_f64(row, batch.point)
        cdef int64_t max_key = self.measure_centers(batch, r, score_indices, n_low, ranking.entries)
        limit = get_max_score(get_upper_bound(&self.packed, unmagnify_key(max_key)), margin)
        for i in range(n_ambiguous):
            score_indices[n_reranked] = ambiguous[i]
            n_reranked += scores[ambiguous[i]] <= limit
        self.measure_centers(batch, r, score_indices, n_reranked, ranking.entries + n_low)
        batch.n_reranked += n_reranked
        for i in range(n_low, n_low + n_reranked):
            ranking.entries[n_low] = ranking.entries[i]
            n_low += ranking.entries[i].key <= max_key
        sort_neighbors(ranking.entries, n_low, ranking.sort_buffer)
        store_ranks(self.ranks, batch.rows[r], ranking.entries)

    cdef int64_t measure_centers(
        self, const Batch* batch, intp r, int* score_indices, intp count, Neighbor* out
    ) noexcept nogil:
        """Write the exact neighbors for `score_indices` to `out`. Return the max key."""
        cdef DenseRows centers = self.input_centers
        cdef int64_t max_key = MAGNIFIED
        cdef intp i, center
        for i in range(count):
            score_indices[i] = self.packed.center_indices[get_position(batch, r, score_indices[i])]
        for i in range(count):
            center = score_indices[i]
            out[i] = measure_pair(get_row(&centers, center), batch.point, center)
            max_key = max(max_key, out[i].key)
        return max_key


def rank_sq_distances(
    const double[:, ::1] sq_distances, const double[:, ::1] magnified,
    const double[::1] inverse_norms, double scale, distances, indices,
):
    """Fill `distances` and `indices` from `sq_distances`: small batches do not amortize packing."""
    cdef Memory memory = Memory()
    cdef Ranks ranks = make_ranks(memory, distances, indices, inverse_norms is not None, scale)
    cdef Reservoir* reservoir = make_reservoirs(memory, 2, ranks.n)
    cdef Neighbor* sort_buffer = reservoir[1].entries
    cdef int64_t key
    cdef intp i, j
    for i in range(sq_distances.shape[0]):
        if ranks.cosine and not inverse_norms[i]:
            store_tie(ranks, i, sort_buffer)
            continue
        reservoir.count, reservoir.sq_radius = 0, INFINITY
        for j in range(sq_distances.shape[1]):
            if sq_distances[i, j] <= reservoir.sq_radius:
                key = encode_key(sq_distances[i, j])
                if sq_distances[i, j] < MIN_SQUARE:
                    key = MAGNIFIED + encode_key(magnified[i, j])
                offer_neighbor(reservoir, ranks.n, Neighbor(key, j), sort_buffer)
        sort_neighbors(reservoir.entries, reservoir.count, sort_buffer)
        store_ranks(ranks, i, reservoir.entries)
