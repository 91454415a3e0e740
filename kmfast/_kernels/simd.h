/* One-line vector primitives. Every loop that uses them is in Cython.
 *
 * A vf holds W floats, a vi W 32-bit integers and a vd W/2 doubles. This file has the primitives
 * that GCC and Clang compile efficiently on any CPU. Compiler flags select an isa/ file for others:
 *
 * - vf_fma and vd_fma round once, or twice where the CPU cannot fuse them. Margins assume two.
 * - A minimum or maximum is b if a is a quiet NaN. If only b is, x86 gives b and ARM gives a, so
 *   pass a possible NaN as a.
 * - vi_where_less is x where a < b, else y. The comparisons give one bit per lane, 0 for a NaN
 *   except in vd_nonzero. vi_pack writes the lanes whose bit is set to the front of p[0:W].
 * - vi_dot adds to each lane the dot product of its four bytes in u and in s. Those of s are a
 *   row's signed codes. Those of u are a center's, of at most CENTER_LEVELS, plus CENTER_BIAS.
 * - A float that is NaN or out of range converts to a different integer on each CPU. */
#ifndef KMFAST_SIMD_H
#define KMFAST_SIMD_H
#include <stdint.h>
#include <string.h>
#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define W 16
#define LANES(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#elif defined(__AVX2__)
#define W 8
#define LANES(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define W 4
#define LANES(f) f(0), f(1), f(2), f(3)
#endif
#define WD (W / 2)

#define VECTOR(type, name, lanes) typedef type name __attribute__((vector_size(sizeof(type) * (lanes))))
VECTOR(float, vf, W);
VECTOR(int32_t, vi, W);
VECTOR(uint32_t, vu, W);
VECTOR(int8_t, vb, W);
VECTOR(uint8_t, vub, W);
VECTOR(uint16_t, vs, W);
VECTOR(double, vd, WD);
VECTOR(int64_t, vl, WD);
VECTOR(long long, vx, WD);
VECTOR(float, vf_half, WD);
VECTOR(uint8_t, vb_half, WD);
VECTOR(uint16_t, vs_half, WD);
VECTOR(uint64_t, vul, WD);

#define P static inline __attribute__((always_inline, unused))
#define LOAD(type, p) ({ type loaded; memcpy(&loaded, p, sizeof loaded); loaded; })
#define LANE(i) (i)
#define EVEN(i) (2 * (i))
#define ODD(i) (2 * (i) + 1)
#define EVEN_PAIR(i) (2 * (i) - (i) % 2)
#define ODD_PAIR(i) (EVEN_PAIR(i) + 2)
#define EACH(n, ...) for (int i = 0; i < (n); i++) __VA_ARGS__

P vf vf_load(const float *p) { return LOAD(vf, p); }
P vi vi_load(const void *p) { return LOAD(vi, p); }
P vd vd_load(const double *p) { return LOAD(vd, p); }
P void vf_store(float *p, vf v) { memcpy(p, &v, sizeof v); }
P void vi_store(void *p, vi v) { memcpy(p, &v, sizeof v); }
P void vd_store(double *p, vd v) { memcpy(p, &v, sizeof v); }
P vf vf_splat(float x) { return x - (vf){0}; }
P vi vi_splat(int32_t x) { return x - (vi){0}; }
P vd vd_splat(double x) { return x - (vd){0}; }
P vi vi_splat_bytes(const void *p) { return vi_splat(LOAD(int32_t, p)); }
P vi vi_lanes(void) { return (vi){LANES(LANE)}; }
P vf vf_from_int(vi v) { return __builtin_convertvector(v, vf); }
P float vf_first_lane(vf v) { return v[0]; }
P vi vi_from_float(vf v) { return __builtin_convertvector(v, vi); }
P vf vf_abs(vf v) { return (vf)((vi)v & INT32_MAX); }
P vd vd_abs(vd v) { return (vd)((vl)v & INT64_MAX); }
P vd vd_positive_part(vd v) { return (vd)((vl)v & (vl)(v > 0)); }
P vd vd_where_less(vd a, vd b, vd x, vd y) { return (vd)(((vl)(a < b) & (vl)x) | (~(vl)(a < b) & (vl)y)); }
P vf vf_round(vf v) { return (v + 0x1.8p23f) - 0x1.8p23f; } /* for |v| < 2^22 */
P void vi_store_shorts(void *p, vi v) { vs s = __builtin_convertvector(v, vs); memcpy(p, &s, sizeof s); }
P void vd_store_floats(float *p, vd v) { vf_half h = __builtin_convertvector(v, vf_half); memcpy(p, &h, sizeof h); }

/* The first n lanes of v, then zeros, for n >= 0. */
static const int64_t LANE_WINDOW[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
P vd vd_first(vd v, int64_t n) { return (vd)((vl)v & LOAD(vl, LANE_WINDOW + 8 - (n < WD ? n : WD))); }

static const int32_t FLOAT_WINDOW[32] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
P vf vf_first(vf v, int64_t n) { return (vf)((vi)v & vi_load(FLOAT_WINDOW + 16 - (n < W ? n : W))); }

/* The even or the odd lanes, or pairs of lanes, of a, then those of b. */
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, LANES(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (vi){LANES(f)})
#endif
#if W != 8 /* GCC generates slow code for these at W == 8 */
P void vi_store_bytes(void *p, vi v) { vb b = __builtin_convertvector(v, vb); memcpy(p, &b, sizeof b); }
P vi vi_load_shorts(const void *p) { return __builtin_convertvector(LOAD(vs, p), vi); }
P vf vf_evens(vf a, vf b) { return SHUFFLE(a, b, EVEN); }
P vf vf_odds(vf a, vf b) { return SHUFFLE(a, b, ODD); }
P vf vf_even_pairs(vf a, vf b) { return SHUFFLE(a, b, EVEN_PAIR); }
P vf vf_odd_pairs(vf a, vf b) { return SHUFFLE(a, b, ODD_PAIR); }
P vi vi_evens(vi a, vi b) { return SHUFFLE(a, b, EVEN); }
P vi vi_odds(vi a, vi b) { return SHUFFLE(a, b, ODD); }
#endif

#if W == 16
#include "isa/avx512.h"
#elif W == 8
#include "isa/avx2.h"
#elif defined(__aarch64__)
#include "isa/neon.h"
#else
#include "isa/plain.h"
#endif

#ifndef PAIR_RUN /* defined only on x86 without VNNI */
#define PAIR_RUN 0
#define vi_add_pairs(sum, u, s) (sum)
#define vi_join_pairs(v) (v)
#define vf_pair_totals(v) (v)
#define vi_first_pairs(v) 0
#endif

P vf vf_where_less(vf a, vf b, vf x, vf y) { return (vf)vi_where_less(a, b, (vi)x, (vi)y); }

#define seldom(condition) __builtin_expect(condition, 0)
P uint32_t swap_bytes32(uint32_t x) { return __builtin_bswap32(x); }
P uint64_t swap_bytes64(uint64_t x) { return __builtin_bswap64(x); }
P int first_bit(unsigned bits) { return __builtin_ctz(bits); }
P int first_bit64(uint64_t bits) { return __builtin_ctzll(bits); }
P int count_bits(unsigned bits) { return __builtin_popcount(bits); }
/* The empty statement stops GCC from deleting a loop that does nothing else. */
P void prefetch(const void *p) { __builtin_prefetch(p); __asm__ volatile(""); }
P void prefetch_far(const void *p) { __builtin_prefetch(p, 0, 2); } /* into the L2 cache */
/* ARM reorders loads and stores: count_done releases, load_done acquires, swap_if_same is a full
 * barrier even if it fails, and the other atomics are relaxed. */
#ifdef __x86_64__
#define BARRIER /* every locked instruction is a full barrier */
#else
#define BARRIER __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif
P int64_t fetch_add(int64_t *p, int64_t n) { return __atomic_fetch_add(p, n, __ATOMIC_RELAXED); }
P void count_done(int64_t *p) { __atomic_fetch_add(p, 1, __ATOMIC_RELEASE); }
P int64_t load_done(const int64_t *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
P uint64_t load_shared(const uint64_t *p) { return __atomic_load_n(p, __ATOMIC_RELAXED); }
P int swap_if_same(uint64_t *p, uint64_t old, uint64_t with) { BARRIER; int same = __sync_bool_compare_and_swap(p, old, with); BARRIER; return same; }
#undef P
#endif
