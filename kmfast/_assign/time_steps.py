"""The settings of per-point time steps. The rule itself is in dense/assign/time_steps.pxi."""

from dataclasses import dataclass

from .._runtime.persistence import Stored
from .._validation.params import check_int, check_real


@dataclass(frozen=True)
class TimeSteps(Stored):
    """Reassign the rows of slowly moving clusters less often.

    This is a heuristic: the iterations differ from those of Lloyd's algorithm. The fit still ends
    with a pass over all rows, so each label is the nearest center.

    Parameters
    ----------
    eta : float, default=0.02
        How far a center may move between two assignments of its rows, as a fraction of the root
        mean square distance from a row to its center after the first assignment.
    k_max : int from 0 to 7, default=3
        A row is examined at least once in ``2 ** k_max`` iterations. 0 turns the method off.

    Examples
    --------
    >>> from kmfast import KMeans, TimeSteps
    >>> model = KMeans(2, algorithm="lloyd", time_steps=TimeSteps(eta=0.05), random_state=0)
    >>> model.fit([[0, 0], [0, 2], [9, 0], [9, 2]]).inertia_
    4.0
    """

    eta: float = 0.02
    k_max: int = 3

    def __post_init__(self) -> None:
        check_real("eta", self.eta, positive=True)
        check_int("k_max", self.k_max, 0, 7)
