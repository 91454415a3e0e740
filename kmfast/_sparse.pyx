"""The sparse kernels. setup.py compiles this file once for each vector width.

The scans, all in sparse/assign: the inverted file's posting lists in posting_scan.pxi, the 16-bit
table in term_table.pxi, the groups in block_max.pxi. Labels are `SparseAssigner`'s, in base.pxi.
"""

include "_kernels/common/memory.pxi"
include "_kernels/common/parallel.pxi"
include "_kernels/common/costs.pxi"
include "_kernels/common/group_by.pxi"
include "_kernels/common/kmeanspp.pxi"
include "_kernels/sparse/exact.pxi"
include "_kernels/sparse/matrix.pxi"
include "_kernels/sparse/input_stats.pxi"
include "_kernels/sparse/columns.pxi"
include "_kernels/sparse/distances.pxi"
include "_kernels/sparse/sums.pxi"
include "_kernels/sparse/means.pxi"
include "_kernels/sparse/centers.pxi"
include "_kernels/sparse/assign/base.pxi"
include "_kernels/sparse/assign/inverted_file.pxi"
include "_kernels/sparse/assign/posting_scan.pxi"
include "_kernels/sparse/assign/file_assigner.pxi"
include "_kernels/sparse/assign/term_table.pxi"
include "_kernels/sparse/assign/table.pxi"
include "_kernels/sparse/assign/groups.pxi"
include "_kernels/sparse/assign/block_max.pxi"
include "_kernels/sparse/kmeanspp.pxi"
include "_kernels/sparse_queries.pxi"
