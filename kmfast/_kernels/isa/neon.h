/* 64-bit ARM. Every such CPU has NEON with fused multiply-adds and float16 conversions. */
#define REGISTERS 32

P unsigned vi_signs(vi v) { return vaddvq_s32(v & (vi){1, 2, 4, 8}); }
P unsigned vl_signs(vl v) { return vaddvq_s64((int64x2_t)(v & (vl){1, 2})); }
#include "masks.h"
P unsigned vd_le(vd a, vd b) { return vl_signs((vl)(a <= b)); }
P unsigned vd_nonzero(vd v) { return vl_signs((vl)(v != 0)); }

/* FMINNM and FMAXNM ignore a quiet NaN, where FMIN and FMAX would return it. */
P vf vf_min(vf a, vf b) { return vminnmq_f32(a, b); }
P vf vf_max(vf a, vf b) { return vmaxnmq_f32(a, b); }
P vd vd_max(vd a, vd b) { return vmaxnmq_f64(a, b); }
P float vf_reduce_min(vf v) { return vminnmvq_f32(v); }

P vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
P vd vd_fma(vd a, vd b, vd c) { return vfmaq_f64(c, a, b); }
P vf vf_sqrt(vf v) { return vsqrtq_f32(v); }
P vd vd_sqrt(vd v) { return vsqrtq_f64(v); }
P float vf_total(vf v) { return vaddvq_f32(v); }
P double vd_total(vd v) { return vaddvq_f64(v); }

P vf vf_from_doubles(vd a, vd b) { return vcvt_high_f32_f64(vcvt_f32_f64(a), b); }
P vd vd_load_floats(const void *p) { return vcvt_f64_f32(LOAD(float32x2_t, p)); }
P vi vi_from_bytes(uint32_t four) { return (vi)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32(four)))); }
P vi vi_load_bytes(const void *p) { return vi_from_bytes(LOAD(uint32_t, p)); }
P vd vd_load_bytes(const void *p) { return vcvtq_f64_s64(vmovl_s32(vget_low_s32(vi_from_bytes(LOAD(uint16_t, p))))); }
/* FCVTL preserves a subnormal float16 even in a process that flushes to zero. */
P vd vd_load_halves(const void *p) { return vcvt_f64_f32(vget_low_f32(vcvt_f32_f16((float16x4_t)vdup_n_u32(LOAD(uint32_t, p))))); }

/* ARM multiplies signed by signed bytes, so a center's codes need no bias. */
#define CENTER_LEVELS 127
#define CENTER_BIAS 0
#ifdef __ARM_FEATURE_DOTPROD
P vi vi_dot(vi sum, vi u, vi s) { return vdotq_s32(sum, (int8x16_t)u, (int8x16_t)s); }
#else
P vi vi_pair_sums(int8x8_t u, int8x8_t s) { return vpaddlq_s16(vmull_s8(u, s)); }
P vi vi_byte_sums(int8x16_t u, int8x16_t s) { return vpaddq_s32(vi_pair_sums(vget_low_s8(u), vget_low_s8(s)), vi_pair_sums(vget_high_s8(u), vget_high_s8(s))); }
P vi vi_dot(vi sum, vi u, vi s) { return sum + vi_byte_sums((int8x16_t)u, (int8x16_t)s); }
#endif
