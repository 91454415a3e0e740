# A binary min-heap of (key, index) entries.
from common.base cimport *

cdef struct HeapEntry:
    double key
    int index

cdef struct KeyHeap:
    HeapEntry* entries
    int* positions  # each entry's heap position, for `decrease_key`; else NULL
    intp size


cdef inline void set_heap_entry(KeyHeap* heap, intp position, HeapEntry entry) noexcept nogil:
    heap.entries[position] = entry
    if heap.positions:
        heap.positions[entry.index] = position


cdef inline void decrease_key(KeyHeap* heap, intp position, HeapEntry entry) noexcept nogil:
    while position and entry.key < heap.entries[(position - 1) >> 1].key:
        set_heap_entry(heap, position, heap.entries[(position - 1) >> 1])
        position = (position - 1) >> 1
    set_heap_entry(heap, position, entry)


cdef inline void push_key(KeyHeap* heap, HeapEntry entry) noexcept nogil:
    heap.size += 1
    decrease_key(heap, heap.size - 1, entry)


cdef inline void replace_min_key(KeyHeap* heap, HeapEntry entry) noexcept nogil:
    cdef intp position = 0, child = 1
    while child < heap.size:
        child += child + 1 < heap.size and heap.entries[child + 1].key < heap.entries[child].key
        if entry.key <= heap.entries[child].key:
            break
        set_heap_entry(heap, position, heap.entries[child])
        position, child = child, 2 * child + 1
    set_heap_entry(heap, position, entry)


cdef inline HeapEntry pop_key(KeyHeap* heap) noexcept nogil:
    cdef HeapEntry min_entry = heap.entries[0]
    heap.size -= 1
    if heap.size:
        replace_min_key(heap, heap.entries[heap.size])
    return min_entry


cdef inline void collect_min_keys(
    KeyHeap* heap, intp max_size, double key, int index
) noexcept nogil:
    """Retain the `max_size` smallest keys. Keys are negated, so the largest pops first."""
    if heap.size < max_size:
        push_key(heap, HeapEntry(-key, index))
    elif seldom(-key > heap.entries[0].key):
        replace_min_key(heap, HeapEntry(-key, index))
