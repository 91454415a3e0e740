"""Assigners find the nearest centers. `plan_dense` and `plan_sparse` choose their algorithms."""

from .._data.base import Dataset
from .._data.csr import CsrPartition
from .._data.dense import DensePartition
from .._runtime.types import Matrix
from . import plan_dense, plan_sparse
from .base import Assigner, AssignOptions
from .constrained import ConstrainedAssigner
from .local import make_local_assigner
from .partitioned import PartitionedAssigner

ALGORITHMS = tuple(dict.fromkeys(["auto", *plan_dense.ALGORITHMS, *plan_sparse.ALGORITHMS]))


def check_assign_options(dataset: Dataset, options: AssignOptions, k: int) -> None:
    """Raise, before any work, if `options` cannot run on `dataset`."""
    if not dataset.local and options.time_steps is not None:
        raise ValueError("time_steps needs X in this process: leave it at None for Dask.")
    if isinstance(rows := dataset.center_space, CsrPartition):
        plan_sparse.check_options(rows, options._replace(is_partitioned=not dataset.local), k)
    else:
        plan_dense.check_algorithm(options.algorithm, rows.n_rows, rows.n_features, k)


def make_assigner(dataset: Dataset, centers: Matrix, options: AssignOptions) -> Assigner:
    """Return the assigner for a run that starts from `centers`."""
    if (rows := dataset.local) is None:
        return PartitionedAssigner(dataset, options)
    if options.limits is None:
        return make_local_assigner(rows, centers, options)
    assert isinstance(rows, DensePartition)
    return ConstrainedAssigner(rows, options.limits, options.n_passes)
