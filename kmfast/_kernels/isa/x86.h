/* Intrinsics whose SSE2, AVX2 and AVX-512 names differ only in the prefix that X86 adds. */
P vf vf_min(vf a, vf b) { return X86(min_ps)(a, b); }
P vf vf_max(vf a, vf b) { return X86(max_ps)(a, b); }
P vf vf_sqrt(vf v) { return X86(sqrt_ps)(v); }
P vd vd_max(vd a, vd b) { return X86(max_pd)(a, b); }
P vd vd_sqrt(vd v) { return X86(sqrt_pd)(v); }

#if W < 16
P unsigned vi_signs(vi v) { return X86(movemask_ps)((vf)v); }
#endif

#if W > 4
P vf vf_fma(vf a, vf b, vf c) { return X86(fmadd_ps)(a, b, c); }
P vd vd_fma(vd a, vd b, vd c) { return X86(fmadd_pd)(a, b, c); }
P vd vd_load_floats(const void *p) { return X86(cvtps_pd)(LOAD(vf_half, p)); }

/* x86 multiplies unsigned by signed bytes. Without VNNI a pair of products must fit 16 signed bits. */
#define CENTER_BIAS (CENTER_LEVELS + 1)
#ifdef __AVX512VNNI__
#define CENTER_LEVELS 127
P vi vi_dot(vi sum, vi u, vi s) { return (vi)_mm512_dpbusd_epi32((vx)sum, (vx)u, (vx)s); }
#else
#define CENTER_LEVELS 63
P vi vi_dot(vi sum, vi u, vi s) { return sum + (vi)X86(madd_epi16)(X86(maddubs_epi16)((vx)u, (vx)s), X86(set1_epi16)(1)); }
/* Faster in two steps: sum the pair products of PAIR_RUN columns in 16 bits, then widen.
 * Given an intrinsic for the addition, GCC copies or spills every sum. */
#define PAIR_RUN 32
P vi vi_add_pairs(vi sum, vi u, vi s) { __asm__("vpaddw %1, %0, %0" : "+v"(sum) : "v"(X86(maddubs_epi16)((vx)u, (vx)s))); return sum; }
P vi vi_join_pairs(vi v) { return (vi)X86(madd_epi16)((vx)v, X86(set1_epi16)(1)); }
/* Each lane gets the sum of all lanes i with the same value of i & 2. */
#define FLIP1(i) ((i) ^ 1)
#define FLIP4(i) ((i) ^ 4)
#define FLIP8(i) ((i) ^ (W - 8))
P vf vf_pair_totals(vf v) { v += SHUFFLE(v, v, FLIP1), v += SHUFFLE(v, v, FLIP4); return W == 8 ? v : v + SHUFFLE(v, v, FLIP8); }
P int32_t vi_first_pairs(vi v) { return (v[0] & 0xffff) | (uint32_t)v[2] << 16; }
#endif
#endif
