# Arrays that a kernel borrows from NumPy or allocates, with the kernel's lifetime.
from common.base cimport *

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc

import numpy as np

cdef enum:
    HUGE_PAGE_BYTES = 1 << 21  # min size to allocate through NumPy, which requests huge pages


cdef void* get_address(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start


cdef inline char* align_to_cache_line(void* start) noexcept nogil:
    return <char*>start + -<uintptr_t>start % CACHE_LINE_BYTES


cdef class Memory:
    """Keeps alive the arrays that a kernel holds pointers into."""

    cdef list retained
    cdef void** last_allocation  # head of the linked list of small allocations
    cdef intp n_allocated  # bytes

    def __cinit__(self):
        self.retained = []

    def __dealloc__(self):
        cdef void** allocation
        while self.last_allocation:
            allocation, self.last_allocation = self.last_allocation, <void**>self.last_allocation[0]
            PyMem_Free(allocation)

    cdef void* borrow_array(self, array, dtype, intp size=-1) except? NULL:
        """Retain a C-contiguous `array` and return its data (NULL for None). Checks size >= 0."""
        if array is None:
            return NULL
        if array.dtype != dtype:
            raise TypeError(f"expected an array of {np.dtype(dtype)}, got {array.dtype}")
        if size >= 0 and array.size != size:
            raise ValueError(f"expected an array of {size} values, got {array.size}")
        self.retained.append(array)
        return get_address(array)

    cdef void* alloc_empty(self, intp size) except NULL:
        """Allocate `size` uninitialized bytes, aligned to a cache line."""
        self.n_allocated += size
        if size >= HUGE_PAGE_BYTES:
            return align_to_cache_line(
                self.borrow_array(np.empty(size + CACHE_LINE_BYTES, np.uint8), np.uint8)
            )
        cdef void** allocation = <void**>PyMem_Malloc(size + CACHE_LINE_BYTES + sizeof(void*))
        if not allocation:
            raise MemoryError
        allocation[0], self.last_allocation = self.last_allocation, allocation
        return align_to_cache_line(allocation + 1)

    cdef void* alloc_zeros(self, intp size) except NULL:
        return memset(self.alloc_empty(size), 0, size)

    cdef void* lazy_zeros(self, intp size) except NULL:
        """Allocate `size` zero bytes whose pages are mapped on first access."""
        self.n_allocated += size
        return self.borrow_array(np.zeros(size, np.uint8), np.uint8)
