"""Exact k-means, several times faster: `from kmfast import KMeans`."""

from importlib.metadata import version

from ._api.balanced import BalancedKMeans
from ._api.compare import Comparison, compare
from ._api.functions import k_means, kmeans_plusplus
from ._api.kmeans import KMeans
from ._api.many import k_means_many
from ._api.minibatch import MiniBatchKMeans
from ._api.selection import Selection, select_centers
from ._api.sweep import Sweep, sweep
from ._api.two_phase import Candidates, TwoPhase
from ._assign.time_steps import TimeSteps
from ._runtime import isa as _isa
from ._runtime.persistence import _restore  # noqa: F401

__version__ = version("kmfast")
__all__ = [
    "BalancedKMeans",
    "Candidates",
    "Comparison",
    "KMeans",
    "MiniBatchKMeans",
    "Selection",
    "Sweep",
    "TimeSteps",
    "TwoPhase",
    "compare",
    "instruction_set",
    "k_means",
    "k_means_many",
    "kmeans_plusplus",
    "select_centers",
    "sweep",
]


def instruction_set() -> str:
    """Return the name of the kernel build in use. `KMFAST_ISA` can select a lower one.

    Examples
    --------
    >>> from kmfast import instruction_set
    >>> instruction_set() in ("baseline", "avx2", "avx512", "vnni", "dotprod")
    True
    """
    return _isa.name


# Functions pickle by their public names. `Stored` does the same for classes.
for _function in (compare, k_means, k_means_many, kmeans_plusplus, select_centers, sweep):
    _function.__module__ = __name__
