/* SSE2, and the portable fallback for all other CPUs. */
#define REGISTERS 16
#ifdef __SSE2__
#define X86(name) _mm_##name
#include "x86.h"
#include "masks.h"
#else
P unsigned vi_signs(vi v) { return (v[0] & 1) | (v[1] & 2) | (v[2] & 4) | (v[3] & 8); }
#include "masks.h"
P vf vf_min(vf a, vf b) { return (vf)vi_where_less(a, b, (vi)a, (vi)b); }
P vf vf_max(vf a, vf b) { return (vf)vi_where_less(b, a, (vi)a, (vi)b); }
P vf vf_sqrt(vf v) { return (vf){__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])}; }
P vd vd_max(vd a, vd b) { return (vd){a[0] > b[0] ? a[0] : b[0], a[1] > b[1] ? a[1] : b[1]}; }
P vd vd_sqrt(vd v) { return (vd){__builtin_sqrt(v[0]), __builtin_sqrt(v[1])}; }
#endif

P vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
P vd vd_fma(vd a, vd b, vd c) { return a * b + c; }
P vd vd_load_floats(const void *p) { return __builtin_convertvector(LOAD(vf_half, p), vd); }
P vf vf_pair_min(vf v) { return vf_min(vf_evens(v, v), vf_odds(v, v)); }
P float vf_reduce_min(vf v) { return vf_pair_min(vf_pair_min(v))[0]; }
P float vf_total(vf v) { return (v[0] + v[2]) + (v[1] + v[3]); }
P double vd_total(vd v) { return v[0] + v[1]; }
P unsigned vd_le(vd a, vd b) { return (a[0] <= b[0]) | (a[1] <= b[1]) << 1; }
P unsigned vd_nonzero(vd v) { return (v[0] != 0) | (v[1] != 0) << 1; }
P vf vf_from_doubles(vd a, vd b) { return (vf){a[0], a[1], b[0], b[1]}; }
P vi vi_load_bytes(const void *p) { return __builtin_convertvector(LOAD(vub, p), vi); }
P vd vd_load_bytes(const void *p) { return __builtin_convertvector(LOAD(vb_half, p), vd); }
/* For finite h. Avoids subnormal intermediates, which the process may flush to zero. */
P vd vd_half_sizes(vul h, vul small) { return (vd)(((h & 0x7fff) + (1008 << 10) + (small & 1024)) << 42) - (vd)(small & (vul)vd_splat(0x1p-14)); }
P vd vd_from_halves(vul h) { return (vd)((h & 0x8000) << 48 | (vul)vd_half_sizes(h, (vul)((h & 0x7c00) == 0))); }
P vd vd_load_halves(const void *p) { return vd_from_halves(__builtin_convertvector(LOAD(vs_half, p), vul)); }

#define CENTER_LEVELS 127
#define CENTER_BIAS 128
P vi vi_dot(vi sum, vi u, vi s) { EACH(4, sum += (u >> 8 * i & 255) * ((vi)((vu)s << (24 - 8 * i)) >> 24)); return sum; }
