# The vector types are declared as scalars, so that Cython emits +, - and * on them unchanged.
from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef extern from "simd.h" nogil:
    enum:
        W
        WD
        REGISTERS
        CENTER_LEVELS
        CENTER_BIAS
        PAIR_RUN

    ctypedef float vf
    ctypedef int vi
    ctypedef double vd

    vf vf_load(const float* p)
    void vf_store(float* p, vf v)
    vf vf_splat(float x)
    vf vf_from_int(vi v)
    vf vf_from_doubles(vd a, vd b)
    float vf_first_lane(vf v)
    vf vf_abs(vf v)
    vf vf_first(vf v, int64_t n)
    vf vf_round(vf v)
    vf vf_evens(vf a, vf b)
    vf vf_odds(vf a, vf b)
    vf vf_even_pairs(vf a, vf b)
    vf vf_odd_pairs(vf a, vf b)
    vf vf_fma(vf a, vf b, vf c)
    vf vf_where_less(vf a, vf b, vf x, vf y)
    vf vf_min(vf a, vf b)
    vf vf_max(vf a, vf b)
    vf vf_sqrt(vf v)
    unsigned vf_le(vf a, vf b)
    float vf_reduce_min(vf v)
    float vf_total(vf v)
    vf vf_pair_totals(vf v)

    vi vi_load(const void* p)
    void vi_store(void* p, vi v)
    void vi_store_bytes(void* p, vi v)
    vi vi_load_bytes(const void* p)
    vi vi_load_shorts(const void* p)
    void vi_store_shorts(void* p, vi v)
    vi vi_splat(int x)
    vi vi_splat_bytes(const void* p)
    vi vi_lanes()
    vi vi_from_float(vf v)
    vi vi_evens(vi a, vi b)
    vi vi_odds(vi a, vi b)
    vi vi_where_less(vf a, vf b, vi x, vi y)
    vi vi_dot(vi sum, vi u, vi s)
    vi vi_add_pairs(vi sum, vi u, vi s)
    vi vi_join_pairs(vi v)
    int vi_first_pairs(vi v)
    unsigned vi_ge(vi a, vi b)
    unsigned vi_ne(vi a, vi b)
    void vi_pack(int* p, vi v, unsigned bits)

    vd vd_load(const double* p)
    vd vd_load_floats(const void* p)
    vd vd_load_halves(const void* p)
    vd vd_load_bytes(const void* p)
    void vd_store(double* p, vd v)
    void vd_store_floats(float* p, vd v)
    vd vd_splat(double x)
    vd vd_abs(vd v)
    vd vd_max(vd a, vd b)
    vd vd_positive_part(vd v)
    vd vd_where_less(vd a, vd b, vd x, vd y)
    unsigned vd_le(vd a, vd b)
    unsigned vd_nonzero(vd v)
    vd vd_first(vd v, int64_t n)
    vd vd_fma(vd a, vd b, vd c)
    vd vd_sqrt(vd v)
    double vd_total(vd v)

    bint seldom(bint condition)
    uint32_t swap_bytes32(uint32_t x)
    uint64_t swap_bytes64(uint64_t x)
    int first_bit(unsigned bits)
    int first_bit64(uint64_t bits)
    int count_bits(unsigned bits)
    void prefetch(const void* p)
    void prefetch_far(const void* p)
    int64_t fetch_add(int64_t* p, int64_t n)
    void count_done(int64_t* p)
    int64_t load_done(const int64_t* p)
    uint64_t load_shared(const uint64_t* p)
    bint swap_if_same(uint64_t* p, uint64_t old, uint64_t new)
