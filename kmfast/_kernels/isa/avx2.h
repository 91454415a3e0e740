/* x86-64 with AVX2, FMA and F16C. */
#define REGISTERS 16
#define X86(name) _mm256_##name
#include "x86.h"
#include "masks.h"

#define ACROSS(v) (vf)_mm256_permute4x64_pd((vd)(v), 0xd8)
P vf vf_evens(vf a, vf b) { return ACROSS(_mm256_shuffle_ps(a, b, 0x88)); }
P vf vf_odds(vf a, vf b) { return ACROSS(_mm256_shuffle_ps(a, b, 0xdd)); }
P vf vf_even_pairs(vf a, vf b) { return ACROSS(_mm256_shuffle_ps(a, b, 0x44)); }
P vf vf_odd_pairs(vf a, vf b) { return ACROSS(_mm256_shuffle_ps(a, b, 0xee)); }
P vi vi_evens(vi a, vi b) { return (vi)vf_evens((vf)a, (vf)b); }
P vi vi_odds(vi a, vi b) { return (vi)vf_odds((vf)a, (vf)b); }

/* For each lane mask, the indices of its set lanes in order, four bits each. */
#define PUSH(bits, lane, rest) ((rest) * (1 + 15 * ((bits) >> lane & 1)) + lane * ((bits) >> lane & 1))
#define PACK1(b) PUSH(b, 0, PUSH(b, 1, PUSH(b, 2, PUSH(b, 3, PUSH(b, 4, PUSH(b, 5, PUSH(b, 6, PUSH(b, 7, 0u))))))))
#define PACK4(b) PACK1(b), PACK1(b + 1), PACK1(b + 2), PACK1(b + 3)
#define PACK16(b) PACK4(b), PACK4(b + 4), PACK4(b + 8), PACK4(b + 12)
#define PACK64(b) PACK16(b), PACK16(b + 16), PACK16(b + 32), PACK16(b + 48)
static const uint32_t PACKED_LANES[256] = {PACK64(0), PACK64(64), PACK64(128), PACK64(192)};
P void vi_pack(int32_t *p, vi v, unsigned bits) { vi_store(p, (vi)_mm256_permutevar8x32_epi32((vx)v, (vx)((vu)vi_splat(PACKED_LANES[bits & 255]) >> 4 * (vu)vi_lanes()))); }

#define FOLD(f, v) ({ __m128 h = f(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1)); h = f(h, _mm_movehl_ps(h, h)); f(h, _mm_movehdup_ps(h))[0]; })
P unsigned vd_le(vd a, vd b) { return _mm256_movemask_pd((vd)(a <= b)); }
P unsigned vd_nonzero(vd v) { return _mm256_movemask_pd((vd)(v != 0)); }
P float vf_reduce_min(vf v) { return FOLD(_mm_min_ps, v); }
P float vf_total(vf v) { return FOLD(_mm_add_ps, v); }
P double vd_total(vd v) { __m128d h = _mm256_castpd256_pd128(v) + _mm256_extractf128_pd(v, 1); return h[0] + h[1]; }
P vf vf_from_doubles(vd a, vd b) { return _mm256_set_m128(_mm256_cvtpd_ps(b), _mm256_cvtpd_ps(a)); }
P void vi_store_bytes(void *p, vi v) { __m128i h = _mm_packs_epi32(_mm256_castsi256_si128((vx)v), _mm256_extracti128_si256((vx)v, 1)); _mm_storel_epi64(p, _mm_packs_epi16(h, h)); }
P vi vi_load_shorts(const void *p) { return (vi)_mm256_cvtepu16_epi32(_mm_loadu_si128(p)); }
P vi vi_load_bytes(const void *p) { return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p)); }
P vd vd_load_bytes(const void *p) { return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(LOAD(int32_t, p)))); }
P vd vd_load_halves(const void *p) { return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_loadl_epi64(p))); }
