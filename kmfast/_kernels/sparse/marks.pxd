# Bitsets of terms or rows.
from common.base cimport *

cdef enum:
    WORD_BITS = 32


cdef inline intp get_word_count(intp n) noexcept nogil:
    """Return the word count for `n` bits, rounded up to a multiple of W."""
    return round_up(ceil_div(n, WORD_BITS), W)


cdef inline bint is_marked(const uint32_t* marks, size_t index) noexcept nogil:
    return marks[index // WORD_BITS] >> index % WORD_BITS & 1


cdef inline void set_mark(uint32_t* marks, size_t index) noexcept nogil:
    marks[index // WORD_BITS] |= 1u << index % WORD_BITS


cdef inline intp list_nonzero_words(
    const uint32_t* marks, intp start, intp stop, int* out
) noexcept nogil:
    """List the nonzero words in [start, stop), multiples of W. `out` needs W padding slots."""
    cdef intp v, count = 0
    for v in range(start // W, stop // W):
        count = append_lanes(out, count, v * W, vi_ne(vi_load(marks + v * W), vi_splat(0)))
    return count


cdef inline intp append_marks(
    int* out, intp count, const uint32_t* marks, intp word
) noexcept nogil:
    """Append the indices of the set bits of marks[word]. `out` needs WORD_BITS padding slots."""
    cdef uint32_t bits = marks[word]
    cdef intp i, total = count + count_bits(bits)
    if W == 16:
        count = append_lanes(out, count, WORD_BITS * word, bits & 0xffff)
        return append_lanes(out, count, WORD_BITS * word + 16, bits >> 16)
    while count < total:  # unrolled by 4 to reduce branch mispredictions
        for i in range(4):
            out[count + i] = WORD_BITS * word + first_bit(bits | <uint32_t>1 << WORD_BITS - 1)
            bits &= bits - 1
        count += 4
    return total
