# Reads rows of any real dtype and strides in place: a mapped file may be too large to convert.
# uses: common/memory
from dense.rows cimport *


cdef Layout* make_layout(X, Memory memory) except NULL:
    cdef Layout* layout = <Layout*>memory.alloc_zeros(sizeof(Layout))
    layout.step, layout.itemsize, layout.load = X.strides[1], X.itemsize, load_any
    layout.kind, layout.swapped = ord(X.dtype.kind), not X.dtype.isnative
    if X.itemsize <= 2:
        patterns = np.arange(256 ** X.itemsize, dtype=f"u{X.itemsize}").view(X.dtype)
        with np.errstate(invalid="ignore"):
            layout.values = <const float*>memory.borrow_array(
                patterns.astype(np.float32), np.float32
            )
    return layout


cdef inline double load_value(const char* address, Layout layout, intp itemsize) noexcept nogil:
    cdef uint16_t bits16
    cdef uint32_t bits32
    cdef uint64_t bits64
    cdef float value32
    cdef double value
    cdef long double extended
    if itemsize == 1:
        return layout.values[<uint8_t>address[0]]
    if itemsize == 2:
        memcpy(&bits16, address, 2)
        return layout.values[bits16]
    if itemsize == 4:
        memcpy(&bits32, address, 4)
        bits32 = swap_bytes32(bits32) if layout.swapped else bits32
        memcpy(&value32, &bits32, 4)
        if layout.kind == b"f":
            return value32
        return <double><int32_t>bits32 if layout.kind == b"i" else <double>bits32
    if itemsize == 8:
        memcpy(&bits64, address, 8)
        bits64 = swap_bytes64(bits64) if layout.swapped else bits64
        memcpy(&value, &bits64, 8)
        if layout.kind == b"f":
            return value
        return <double><int64_t>bits64 if layout.kind == b"i" else <double>bits64
    memcpy(&extended, address, sizeof(extended))
    return extended


cdef inline vd load_strided(
    const char* address, Layout layout, intp itemsize, intp count
) noexcept nogil:
    cdef double values[WD]
    cdef intp i
    if count >= WD:
        for i in range(WD):
            values[i] = load_value(address + i * layout.step, layout, itemsize)
    else:
        for i in range(WD):
            values[i] = load_value(address + i * layout.step, layout, itemsize) if i < count else 0
    return vd_load(values)


cdef vd load_any(const char* row, const Layout* layout, intp t, intp d) noexcept nogil:
    """Load WD values starting at column t. Columns >= d are not read, and give 0."""
    row += t * layout.step
    if layout.itemsize == 1:
        return load_strided(row, layout[0], 1, d - t)
    if layout.itemsize == 2:
        return load_strided(row, layout[0], 2, d - t)
    if layout.itemsize == 4:
        return load_strided(row, layout[0], 4, d - t)
    return load_strided(row, layout[0], layout.itemsize, d - t)
