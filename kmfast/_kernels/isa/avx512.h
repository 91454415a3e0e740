/* x86-64 with AVX-512 F, BW, DQ and VL, and optionally VNNI. */
#define REGISTERS 32
#define X86(name) _mm512_##name
#include "x86.h"

P vi vi_where_less(vf a, vf b, vi x, vi y) { return (vi)_mm512_mask_blend_epi32(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), (vx)y, (vx)x); }
P unsigned vf_le(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
P unsigned vi_ge(vi a, vi b) { return _mm512_cmpge_epi32_mask((vx)a, (vx)b); }
P unsigned vi_ne(vi a, vi b) { return _mm512_cmpneq_epi32_mask((vx)a, (vx)b); }
P void vi_pack(int32_t *p, vi v, unsigned bits) { vi_store(p, (vi)_mm512_mask_compress_epi32((vx)v, bits, (vx)v)); }
P unsigned vd_le(vd a, vd b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
P unsigned vd_nonzero(vd v) { return _mm512_test_epi64_mask((vx)v, (vx)v); }
P float vf_reduce_min(vf v) { return _mm512_reduce_min_ps(v); }
P float vf_total(vf v) { return _mm512_reduce_add_ps(v); }
P double vd_total(vd v) { return _mm512_reduce_add_pd(v); }
P vf vf_from_doubles(vd a, vd b) { return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a)), _mm512_cvtpd_ps(b), 1); }
P vi vi_load_bytes(const void *p) { return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
P vd vd_load_bytes(const void *p) { return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_loadl_epi64(p))); }
P vd vd_load_halves(const void *p) { return _mm512_cvtps_pd(_mm256_cvtph_ps(_mm_loadu_si128(p))); }
