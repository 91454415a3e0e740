# The optimal partition of sorted values into runs, each costing its inertia plus a penalty.
#
# best[i] = min over j < i of best[j] + inertia(j, i) + penalty. Both best[i] and its argmin j
# increase with i. With best known up to a pivot, the next ends are evaluated only with starts up to
# the pivot. A result <= best[pivot] + penalty is final, since no later start could give less.
#
# Every evaluated run thus spans the pivot, and its inertia is that of its two sides plus Ward's
# merge cost. All terms are positive, so no offset, outlier or weight causes cancellation.
# uses: common/memory
from common.base cimport *

cdef enum:
    END_BATCH = 8  # run ends evaluated together against each start

cdef struct Values:
    # Distinct and ascending, with positive weights.
    double* values
    double* weights
    intp n

cdef struct Side:
    # Of the runs of 1, 2, ... values from the pivot outwards.
    double* means  # as distances from the last value before the pivot
    double* inverses  # of the weights
    double* inertia

cdef struct Partitioner:
    Side left, right
    double* best
    int64_t* starts  # of the last run, by its end


cdef Partitioner make_partitioner(Memory memory, intp n) except *:
    cdef double* arrays[8]
    cdef intp i
    for i in range(8):
        arrays[i] = <double*>memory.alloc_empty(8 * (n + 2))
    return Partitioner(
        Side(arrays[0], arrays[1], arrays[2]), Side(arrays[3], arrays[4], arrays[5]), arrays[6],
        <int64_t*>arrays[7],
    )


cdef inline intp accumulate_side(
    Values points, intp first, intp step, intp count, double origin, double max_inertia, Side side
) noexcept nogil:
    """Apply Welford's updates until the inertia exceeds `max_inertia`; return the run count.

    Values are relative to the side's first value: subtracting a distant `origin` loses precision.
    """
    cdef double start = points.values[first], offset = (start - origin) * step
    cdef double x, weight, inverse, total_weight = 0, total = 0, mean = 0, inertia = 0
    cdef intp i
    for i in range(count):
        x = (points.values[first + i * step] - start) * step
        weight = points.weights[first + i * step]
        inverse = 1 / (total_weight + weight)
        inertia += (x - mean) * (x - mean) * (total_weight * inverse * weight)
        total_weight, total = total_weight + weight, total + weight * x
        mean = total * inverse
        side.means[i], side.inverses[i], side.inertia[i] = offset + mean, inverse, inertia
        if inertia > max_inertia:
            return i + 1
    return count


cdef void join_sides(
    const Partitioner* state, intp pivot, intp first, intp last, intp low, intp high
) noexcept nogil:
    """For each right side in [first, last), find the minimum-cost left side in [low, high].

    Longer right sides match shorter left sides, so evenly spaced ends bound the remaining search.
    """
    cdef Side left = state.left, right = state.right
    cdef double means[END_BATCH]
    cdef double inverses[END_BATCH]
    cdef double results[2][END_BATCH]
    cdef vd best_costs[END_BATCH]
    cdef vd best_indices[END_BATCH]
    cdef vd diff, cost, index = vd_splat(high)
    cdef intp e, v, j, step = 1
    while step * END_BATCH < last - first:
        step *= END_BATCH
    step = ceil_div(last - first, END_BATCH) if step > END_BATCH else step
    cdef intp count = ceil_div(last - first, step)
    for e in range(END_BATCH):
        j = min(first + e * step + step, last) - 1
        means[e], inverses[e] = right.means[j], right.inverses[j]
    for v in range(END_BATCH // WD):
        best_costs[v], best_indices[v] = vd_splat(-INFINITY), index
    for j in range(high, low - 1, -1):  # costs are negated: there is no vector minimum
        for v in range(END_BATCH // WD):
            diff = vd_load(means + v * WD) + vd_splat(left.means[j])
            cost = vd_splat(left.inertia[j]) - diff * diff / (
                vd_load(inverses + v * WD) + vd_splat(left.inverses[j])
            )
            best_indices[v] = vd_where_less(best_costs[v], cost, index, best_indices[v])
            best_costs[v] = vd_max(best_costs[v], cost)
        index = index - vd_splat(1)
    for v in range(END_BATCH // WD):
        vd_store(results[0] + v * WD, best_costs[v])
        vd_store(results[1] + v * WD, best_indices[v])
    for e in range(count):
        j, low = min(first + e * step + step, last) - 1, min(<intp>results[1][e], high)
        state.best[pivot + 1 + j] = right.inertia[j] - results[0][e]
        state.starts[pivot + 1 + j] = pivot - low
        if step > 1 and j > first + e * step:
            join_sides(state, pivot, first + e * step, j, low, high)
        high = low


cdef intp find_partition(
    const Partitioner* state, Values points, double penalty, int64_t* offsets
) noexcept nogil:
    """Return the run count. Run r has the values in [offsets[r], offsets[r + 1])."""
    cdef Side left = Side(state.left.means + 1, state.left.inverses + 1, state.left.inertia + 1)
    cdef intp j, n_left, n_right, pivot = 1, size = 4 * END_BATCH, n = points.n, count = 0
    cdef double origin, split_cost
    state.best[0], state.best[1], state.starts[1] = 0, penalty, 0
    while pivot < n:
        origin, n_left = points.values[pivot - 1], pivot - state.starts[pivot]
        accumulate_side(points, pivot - 1, -1, n_left, origin, INFINITY, left)
        n_right = accumulate_side(
            points, pivot, 1, min(size, n - pivot), origin, penalty, state.right
        )
        for j in range(1, n_left + 1):
            state.left.inertia[j] = -(state.left.inertia[j] + state.best[pivot - j] + penalty)
        split_cost = state.best[pivot] + penalty
        state.left.means[0], state.left.inverses[0] = 0, INFINITY
        state.left.inertia[0] = -split_cost
        join_sides(state, pivot, 0, n_right, 0, n_left)
        j = 1
        while j < n_right and state.best[pivot + 1 + j] <= split_cost:
            j += 1
        pivot, size = pivot + j, round_up(2 * j if j == n_right else j + j // 8, END_BATCH)
    j = n
    while j:
        j, count = state.starts[j], count + 1
    offsets[count] = n
    for j in reversed(range(count)):
        offsets[j] = state.starts[offsets[j + 1]]
    return count
