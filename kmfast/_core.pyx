"""The dense kernels. setup.py compiles this file once for each instruction set.

The per-point arrays: labels and the bounds u and l are `DenseAssigner`'s, in dense/assign/base.pxi;
the exponents k_i and periods dt_i are `TimeStepper`'s, in dense/assign/time_steps.pxi; the
distances of k-means++ are `KMeansPP`'s, in common/kmeanspp.pxi. NumPy owns them all.
"""

include "_kernels/common/parallel.pxi"
include "_kernels/common/costs.pxi"
include "_kernels/common/kmeanspp.pxi"
include "_kernels/common/ward.pxi"
include "_kernels/common/draw.pxi"
include "_kernels/common/hashes.pxi"
include "_kernels/common/valleys.pxi"
include "_kernels/dense/layout.pxi"
include "_kernels/dense/exact.pxi"
include "_kernels/dense/matrix.pxi"
include "_kernels/dense/input_stats.pxi"
include "_kernels/dense/columns_to_rows.pxi"
include "_kernels/dense/packing.pxi"
include "_kernels/dense/score/tile.pxi"
include "_kernels/dense/score/argmin.pxi"
include "_kernels/dense/score/row_panels.pxi"
include "_kernels/dense/score/by_rows.pxi"
include "_kernels/dense/score/by_dots.pxi"
include "_kernels/dense/score/scan.pxi"
include "_kernels/dense/assign/time_steps.pxi"
include "_kernels/dense/assign/base.pxi"
include "_kernels/dense/assign/center_distances.pxi"
include "_kernels/dense/assign/two_bounds.pxi"
include "_kernels/dense/assign/hamerly.pxi"
include "_kernels/dense/assign/circle.pxi"
include "_kernels/dense/assign/elkan.pxi"
include "_kernels/dense/assign/yinyang.pxi"
include "_kernels/dense/assign/two_level.pxi"
include "_kernels/dense/assign/main_axis.pxi"
include "_kernels/dense/update.pxi"
include "_kernels/dense/distances.pxi"
include "_kernels/dense/transform.pxi"
include "_kernels/dense/seed/kmeanspp.pxi"
include "_kernels/dense/seed/kmeanspp_narrow.pxi"
include "_kernels/dense/seed/kmeanspp_wide.pxi"
include "_kernels/dense/seed/approximate.pxi"
include "_kernels/dense/seed/cells.pxi"
include "_kernels/dense/seed/averages.pxi"

WIDTH, CLOCK_ROWS, TURNOVER_WIDTH = W, STAGGER, TURNOVER_SIZE
TINY_SQUARE, MAGNIFIER = TINY, MAGNIFY
