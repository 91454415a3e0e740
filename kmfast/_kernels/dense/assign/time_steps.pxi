# Hierarchical time steps: which rows a pass examines, for any algorithm.
# uses: common/memory
from common.result_blocks cimport *
from dense.block cimport *


cdef class TimeStepper(Memory):
    """Row i is examined only in passes that are multiples of its period dt_i = 2 ** k_i.

    A skipped row retains the bounds of its last examination. When it is next due, they are loosened
    by the drift accumulated over ages[i] passes.
    """

    cdef object state
    cdef intp k_max, k, n_bounds, width, clock
    cdef bint all_rows
    # By row.
    cdef uint8_t* exponents
    cdef uint8_t* periods
    cdef uint8_t* ages  # passes skipped
    # By cluster: floor(log2(eta / move)), from 0 to k_max.
    cdef uint8_t* levels
    cdef bint has_uniform_level  # all `levels` are equal, as is common near convergence
    # By age: the center shifts, then the bounds' max drifts, summed over the previous `age` passes.
    # The last row holds the values of the current pass.
    cdef float* drift

    def __init__(self, state, intp n, intp k, intp n_bounds):
        self.state, self.k_max, n = state, state.k_max, round_up(n, CLOCK_BLOCK_ROWS)
        self.k, self.n_bounds, self.width = k, n_bounds, k + n_bounds
        self.exponents = <uint8_t*>self.borrow_array(state.exponents, np.uint8, n)
        self.periods = <uint8_t*>self.borrow_array(state.periods, np.uint8, n)
        self.ages = <uint8_t*>self.borrow_array(state.ages, np.uint8, n)
        self.drift = <float*>self.borrow_array(
            state.drift, np.float32, self.width + (self.width << self.k_max)
        )
        self.levels = <uint8_t*>self.alloc_empty(k)

    cdef int alloc_scratch(self, DueRows* due, intp block_size) except -1:
        due.offsets = <int*>self.alloc_empty(4 * (block_size + W))
        due.labels = <int*>self.alloc_zeros(4 * block_size)
        due.upper = <float*>self.alloc_zeros(4 * block_size)
        due.lower = <float*>self.alloc_zeros(4 * block_size * self.n_bounds)
        return 0

    cdef void advance_clock(
        self, intp clock, bint all_rows, const float* shifts, const float* max_drift, double scale
    ) noexcept:
        cdef intp age, j, level, width = self.width
        cdef double eta = self.state.eta
        cdef float* current_drift = self.drift + (width << self.k_max)
        self.clock, self.all_rows, self.has_uniform_level = clock, all_rows, True
        for age in reversed(range(1, 1 << self.k_max)):
            for j in range(width):
                self.drift[age * width + j] = (
                    (self.drift[(age - 1) * width + j] + current_drift[j]) * ROUND_UP
                )
        memcpy(current_drift, shifts, 4 * self.k)
        memcpy(current_drift + self.k, max_drift, 4 * self.n_bounds)
        for j in range(self.k):
            level = 0
            while level < self.k_max and shifts[j] * (2 << level) <= eta * scale:
                level += 1
            self.levels[j] = level
            self.has_uniform_level &= level == self.levels[0]

    cdef intp find_due_rows(self, Block* block) noexcept nogil:
        """Adjust each row's period to its cluster's last move, and list the rows now due."""
        cdef uint8_t levels[CLOCK_BLOCK_ROWS]
        cdef uint8_t exponents[CLOCK_BLOCK_ROWS]
        cdef uint8_t periods[CLOCK_BLOCK_ROWS]
        cdef int is_skipped[W]
        cdef uint8_t clock, alignment, max_due_exponent, n_due
        cdef const int* labels
        cdef const uint8_t* cluster_levels = self.levels
        cdef intp run, start, size, r, v, count = 0
        memset(levels, cluster_levels[0], CLOCK_BLOCK_ROWS)
        for run in range(ceil_div(block.count, CLOCK_BLOCK_ROWS)):
            start = block.start + run * CLOCK_BLOCK_ROWS
            size = min(block.count - run * CLOCK_BLOCK_ROWS, <intp>CLOCK_BLOCK_ROWS)
            clock = <uint8_t>(self.clock + start // CLOCK_BLOCK_ROWS)
            alignment = first_bit(clock | 256u)  # the clock is a multiple of 2 ** aligned
            max_due_exponent = 255 if self.all_rows else alignment
            labels = block.labels + run * CLOCK_BLOCK_ROWS
            for v in range(0 if self.has_uniform_level else ceil_div(size, W)):
                for r in range(W):
                    levels[v * W + r] = cluster_levels[labels[v * W + r]]
            memcpy(exponents, self.exponents + start, CLOCK_BLOCK_ROWS)
            n_due = 0
            for r in range(CLOCK_BLOCK_ROWS):
                # Increment if the clock is a multiple of the doubled period; cap at the level.
                exponents[r] = min(<uint8_t>(exponents[r] + (exponents[r] < alignment)), levels[r])
                n_due += exponents[r] <= max_due_exponent
            if memcmp(self.exponents + start, exponents, CLOCK_BLOCK_ROWS) or self.clock == 1:
                memcpy(self.exponents + start, exponents, CLOCK_BLOCK_ROWS)
                for r in range(CLOCK_BLOCK_ROWS):
                    periods[r] = 1 << exponents[r]
                memcpy(self.periods + start, periods, CLOCK_BLOCK_ROWS)
            for v in range(ceil_div(size, W) if n_due else 0):
                for r in range(W):
                    is_skipped[r] = exponents[v * W + r] > max_due_exponent
                count = append_lanes(
                    block.due.offsets, count, run * CLOCK_BLOCK_ROWS + v * W,
                    ~vi_ne(vi_load(is_skipped), vi_splat(0)) & make_lane_mask(size - v * W),
                )
        return count

    cdef void gather_due_rows(self, Block* block) noexcept nogil:
        """Restrict `block` to its due rows."""
        cdef DueRows* due = &block.due
        cdef intp i, r, b, count = self.find_due_rows(block), n_bounds = self.n_bounds
        cdef uint8_t* ages = self.ages + block.start
        cdef const float* drift
        for i in range(count):
            r = due.offsets[i]
            due.labels[i] = block.labels[r]
            drift = self.drift + ages[r] * self.width
            due.upper[i] = (block.upper[r] + drift[due.labels[i]]) * ROUND_UP
            for b in range(n_bounds):
                due.lower[i * n_bounds + b] = (
                    block.lower[r * n_bounds + b] - drift[self.k + b]
                ) * ROUND_DOWN
            ages[r] = 255  # wraps to 0 below
        for r in range(block.count):
            ages[r] += 1
        due.source_labels = block.labels
        due.source_upper, due.source_lower = block.upper, block.lower
        block.labels, block.upper, block.lower = due.labels, due.upper, due.lower
        block.offsets, block.count = due.offsets, count

    cdef void write_back(self, Block* block) noexcept nogil:
        cdef DueRows* due = &block.due
        cdef intp i, r, b, n_bounds = self.n_bounds
        for i in range(block.count):
            r = due.offsets[i]
            due.source_labels[r], due.source_upper[r] = due.labels[i], due.upper[i]
            for b in range(n_bounds):
                due.source_lower[r * n_bounds + b] = due.lower[i * n_bounds + b]
