# Maps the nonempty columns to contiguous indices.
# uses: common/memory common/parallel matrix
from common.loop cimport *
from sparse.marks cimport *
from sparse.rows cimport *


cdef class Columns(ParallelKernel):
    """The nonempty columns of CSR matrices of equal width, listed in `used`."""

    cdef uint32_t* marks
    cdef int* ranks  # by word of `marks`: the number of set bits in earlier words
    cdef const int* terms
    cdef intp n_words
    cdef readonly object used
    cdef SparseMatrix matrix_view
    cdef int* out

    def __init__(self, list matrices, pool):
        cdef intp worker, word, count = 0
        self.pool, self.n_words = pool, get_word_count(matrices[0].shape[1])
        self.max_workers = 1 + sum([matrix.nnz for matrix in matrices]) // (8 * self.n_words)
        for matrix in matrices:
            self.run_on_entries(<Task>Columns.mark_terms, matrix)
        self.marks = <uint32_t*>self.scratch[0]
        self.ranks = <int*>self.alloc_empty(4 * self.n_words)
        for worker in range(1, self.n_scratch):
            for word in range(self.n_words):
                self.marks[word] |= (<uint32_t*>self.scratch[worker])[word]
        for word in range(self.n_words):
            self.ranks[word], count = count, count + count_bits(self.marks[word])
        used = np.empty(count + WORD_BITS, np.int32)
        self.used, self.terms = used[:count], <int*>get_address(used)
        for word in range(self.n_words):
            if self.marks[word]:
                append_marks(<int*>self.terms, self.ranks[word], self.marks, word)

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_zeros(4 * self.n_words)

    cdef int run_on_entries(self, Task task, matrix) except -1:
        self.matrix_view = SparseMatrix(matrix)
        return self.parallel_for(
            task, self.matrix_view.csr.size, 64 * CSR_GRAIN, self.matrix_view.csr.size
        )

    def compact_indices(self, matrix):
        """Return `matrix.indices` as compact indices, with -1 for an unused column."""
        return self.map_indices(<Task>Columns.compact_terms, matrix)

    def expand_indices(self, matrix):
        """Map the compact `matrix.indices` back to the original column indices."""
        return self.map_indices(<Task>Columns.expand_terms, matrix)

    cdef map_indices(self, Task task, matrix):
        out = np.empty(matrix.nnz, np.int32)
        self.out = <int*>get_address(out)
        self.run_on_entries(task, matrix)
        return out

    cdef void mark_terms(self, intp start, intp stop, uint32_t* marks) noexcept nogil:
        cdef Csr csr = self.matrix_view.csr
        cdef intp p
        for p in range(start, stop):
            set_mark(marks, get_index(&csr, csr.terms, p))

    cdef void compact_terms(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Csr csr = self.matrix_view.csr
        cdef const uint32_t* marks = self.marks
        cdef const int* ranks = self.ranks
        cdef size_t term
        cdef intp p, rank
        for p in range(start, stop):
            term = get_index(&csr, csr.terms, p)
            rank = ranks[term // WORD_BITS] + count_bits(
                marks[term // WORD_BITS] & (1u << term % WORD_BITS) - 1
            )
            self.out[p] = rank if is_marked(marks, term) else -1

    cdef void expand_terms(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Csr csr = self.matrix_view.csr
        cdef intp p
        for p in range(start, stop):
            self.out[p] = self.terms[get_index(&csr, csr.terms, p)]
