"""`TwoPhase` and `Candidates`: the default initialization as an object."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.extreme_values import ExtremeValueCodec, encode_extreme_values
from .._data.load import check_row_count, make_partition
from .._data.partition import Partition
from .._data.scaling import Scaling
from .._data.sources import open_source
from .._plan.executor import execute_plan, plan_and_execute
from .._plan.initialization import plan_reduction
from .._plan.options import FitOptions, TwoPhaseOptions, parse_init
from .._plan.planner import plan_candidates
from .._plan.presets import MEDIUM
from .._runtime.persistence import Stored
from .._runtime.types import Matrix, Seed
from .._stages.candidates import CandidateSet
from .._stages.state import FitState
from .._validation.params import check_choice, check_int, check_real, make_pool, make_rng


@dataclass(frozen=True)
class TwoPhase(TwoPhaseOptions, Stored):
    """An initialization from ``oversample * n_clusters`` candidates, reduced to `n_clusters`.

    Parameters
    ----------
    alpha : float from 0 to 1, default=1.0
        Weighs the separation between centers (1) against the spread within clusters (0).
    oversample : float of at least 1, default=2
    rule : "merge" or "rank", default="merge"
        "merge" joins the cheapest pairs. "rank", the published rule, keeps the best-scored
        candidates and is much worse at finding clusters.
    start : "k-means++" or "box", default="k-means++"
        How phase one is seeded. "box" draws uniformly from the bounding box, for dense X only.
    sample_size : int or None, default=None
        Rows drawn for phase one. None is 64 per candidate and at least 1,024 for a flat phase one.
        A tree takes all rows, or 256 to 1,024 per center.

    Examples
    --------
    >>> from kmfast import KMeans, TwoPhase
    >>> model = KMeans(2, init=TwoPhase(alpha=0.5), random_state=0)
    >>> model.fit([[0, 0], [0, 2], [9, 0], [9, 2]]).inertia_
    4.0
    """

    def __post_init__(self) -> None:
        check_real("alpha", self.alpha, high=1)
        check_real("oversample", self.oversample)
        if self.oversample < 1:
            raise ValueError(
                f"The 'oversample' parameter must be at least 1, got {self.oversample}."
            )
        check_choice("rule", self.rule, ("merge", "rank"))
        check_choice("start", self.start, ("k-means++", "box"))
        check_int("sample_size", self.sample_size, 1, alternatives=[None])

    def candidates(
        self,
        X: Any,
        n_clusters: int,
        *,
        sample_weight: Any = None,
        metric: str = "euclidean",
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> "Candidates":
        """Run phase one alone. The result can be reduced with any number of alphas."""
        n_clusters = check_int("n_clusters", n_clusters, 1)
        with make_pool(n_threads) as pool:
            dataset = open_source(X).load_dataset(sample_weight, metric, pool)
            check_row_count(dataset, n_clusters)
            state = FitState(make_rng(random_state))
            options = FitOptions(n_clusters, parse_init(self))
            dataset, codec = encode_extreme_values(dataset, n_clusters, state.rng) or (
                dataset,
                None,
            )
            state = plan_and_execute(plan_candidates, dataset, options, state)
        assert state.candidates is not None
        rows = state.get_rows(dataset)
        if state.candidates.inertias is not None:  # phase two then needs no rows
            rows = rows.take_rows(np.zeros(1, int))
        return Candidates(self, n_clusters, state.candidates, rows, codec, n_threads)


class Candidates(Stored):
    """The clusters of phase one, as `TwoPhase.candidates` returns them.

    Attributes
    ----------
    centers : array, or CSR array for sparse X
    weights : array
        The estimated total weight of each candidate's rows.

    Examples
    --------
    >>> from kmfast import TwoPhase
    >>> candidates = TwoPhase().candidates([[0, 0], [0, 2], [9, 0], [9, 2]], 2, random_state=0)
    >>> len(candidates.centers), sorted(candidates.reduce(alpha=1).tolist())
    (4, [[0.0, 1.0], [9.0, 1.0]])
    """

    def __init__(
        self,
        method: TwoPhase,
        k: int,
        candidates: CandidateSet,
        rows: Partition,
        codec: ExtremeValueCodec | None,
        n_threads: int | None,
    ) -> None:
        self.centers = codec.decode_matrix(candidates.centers) if codec else candidates.centers
        self.weights = rows.scaling.to_user_weights(candidates.weights)
        # These attributes are the pickle's schema: plain values, under fixed names and positions.
        self._method, self._n_threads = method, n_threads
        cosine, magnitude, scale, weight_scale = rows.scaling
        centers, weights, labels, seed, inertias, groups = candidates
        self._sample = (
            rows.X.copy(),
            copy.copy(rows.weights),
            (cosine, magnitude, scale, weight_scale),
        )
        self._found = k, centers, weights, labels, seed, inertias, groups
        self._extreme_values = codec and codec.extreme_values

    def reduce(self, alpha: float | None = None) -> Matrix:
        """Return the `n_clusters` centers for this `alpha`, by default the `TwoPhase`'s."""
        alpha = self._method.alpha if alpha is None else alpha
        check_real("alpha", alpha, high=1)
        X, row_weights, (cosine, magnitude, scale, weight_scale) = self._sample
        k, centers, weights, labels, seed, inertias, groups = self._found
        candidates = CandidateSet(centers, weights, labels, seed, inertias, groups)
        with make_pool(self._n_threads) as pool:
            rows = make_partition(
                X, row_weights, Scaling(cosine, magnitude, scale, weight_scale), pool
            )
            n_rounds = MEDIUM.add_merge_rounds * (inertias is None)
            plan = plan_reduction(
                rows.info, k, TwoPhaseOptions(alpha, rule=self._method.rule), n_rounds
            )
            centers = execute_plan(
                plan, rows, FitState(make_rng(None), candidates=candidates)
            ).centers
        extreme_values = vars(self).get("_extreme_values")
        return (
            centers
            if extreme_values is None
            else ExtremeValueCodec(extreme_values).decode_matrix(centers)
        )
