/* Comparisons for CPUs without mask registers. vi_signs gathers one bit from each lane's mask. */
P vi vi_where_less(vf a, vf b, vi x, vi y) { return ((a < b) & x) | (~(a < b) & y); }
P unsigned vf_le(vf a, vf b) { return vi_signs(a <= b); }
P unsigned vi_ge(vi a, vi b) { return vi_signs(a >= b); }
P unsigned vi_ne(vi a, vi b) { return vi_signs(a != b); }
#if W == 4
P void vi_pack(int32_t *p, vi v, unsigned bits) { EACH(W, *p = v[i], p += bits >> i & 1); }
#endif
