/* Replaces the compiler's immintrin.h in `make test-simde`: AVX-512 intrinsics for an AVX2 CPU. */
#include_next <immintrin.h>
#if defined(__AVX2__) && !defined(KMFAST_SIMDE_IMMINTRIN_H)
#define KMFAST_SIMDE_IMMINTRIN_H
#include <stdlib.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* Defined after SIMDe's headers, so that only kmfast's headers select the AVX-512 code. */
#define __AVX512F__ 1
#ifdef EMULATE_VNNI
#define __AVX512VNNI__ 1
#endif

/* SIMDe 0.7.4's alias has the wrong parameters. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* The intrinsics that SIMDe 0.7.4 lacks. */
#define CONVERT_LANES(value, lane_count, from_type, to_type) ({ \
    __auto_type input = (value); \
    from_type __attribute__((vector_size(lane_count * sizeof(from_type)))) lanes; \
    __builtin_memcpy(&lanes, &input, sizeof lanes); \
    __builtin_convertvector(lanes, to_type __attribute__((vector_size(lane_count * sizeof(to_type))))); })
#define REDUCE_LANES(value, lane_count, combine) ({ \
    __auto_type lanes = (value); \
    for (int half = lane_count / 2; half; half /= 2) \
        for (int i = 0; i < half; i++) lanes[i] = combine(lanes[i + half], lanes[i]); \
    lanes[0]; })
#define ADD_SCALARS(a, b) ((a) + (b))
#define MIN_SCALARS(a, b) ((a) < (b) ? (a) : (b))
#define _mm512_cmpneq_epi32_mask(a, b) ((uint16_t)~simde_mm512_cmpeq_epi32_mask(a, b))
#define _mm512_cvtepi64_pd(v) CONVERT_LANES(v, 8, int64_t, double)
#define _mm512_cvtepu8_epi32(v) CONVERT_LANES(v, 16, uint8_t, int32_t)
#define _mm512_cvtepu8_epi64(v) CONVERT_LANES(v, 8, uint8_t, int64_t)
#define _mm512_cvtpd_ps(v) CONVERT_LANES(v, 8, double, float)
#define _mm512_cvtps_pd(v) CONVERT_LANES(v, 8, float, double)
#define _mm512_reduce_add_pd(v) REDUCE_LANES(v, 8, ADD_SCALARS)
#define _mm512_reduce_add_ps(v) REDUCE_LANES(v, 16, ADD_SCALARS)
#define _mm512_reduce_min_ps(v) REDUCE_LANES(v, 16, MIN_SCALARS)

/* Fault injection: if ZERO_BYTE_PRODUCTS is set in the environment, every 8-bit product is 0. */
static int64_t operand_mask;
__attribute__((constructor)) static void set_operand_mask(void) { operand_mask = getenv("ZERO_BYTE_PRODUCTS") ? 0 : -1; }
#undef _mm512_maddubs_epi16
#undef _mm512_dpbusd_epi32
#define _mm512_maddubs_epi16(u, s) simde_mm512_maddubs_epi16((u) & operand_mask, s)
#define _mm512_dpbusd_epi32(sum, u, s) simde_mm512_dpbusd_epi32(sum, (u) & operand_mask, s)
#endif
