# Row hashes, to detect whether two reads of a block returned the same rows.
# uses: memory
from common.base cimport *

cdef extern from *:
    const uint64_t GOLDEN_RATIO_64 "0x9e3779b97f4a7c15u"  # 2 ** 64 over the golden ratio


cdef inline uint64_t fold_bits(uint64_t bits) noexcept nogil:
    return bits ^ bits >> 29


cdef inline uint64_t hash_word(uint64_t word, uint64_t index) noexcept nogil:
    return fold_bits(word) * (fold_bits((index + 1) * GOLDEN_RATIO_64) | 1)


def hash_rows(X):
    """Return a 64-bit hash of each row of the C-contiguous `X`, identical in every build."""
    cdef intp i, t, n = len(X), size = X.shape[1] * X.itemsize
    out = np.empty(n, np.uint64)
    cdef uint64_t* hashes = <uint64_t*>get_address(out)
    cdef const char* row = <const char*>get_address(X)
    cdef uint64_t word, total
    with nogil:
        for i in range(n):
            total, word = GOLDEN_RATIO_64, 0
            for t in range(size // 8 * 8, size):
                word = word << 8 | <uint8_t>row[t]
            total += hash_word(word, size)
            for t in range(size // 8):
                memcpy(&word, row + 8 * t, 8)
                total += hash_word(word, t)
            hashes[i] = fold_bits(fold_bits(fold_bits(total) * GOLDEN_RATIO_64) * GOLDEN_RATIO_64)
            row += size
    return out
