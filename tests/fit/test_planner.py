"""Plans as a function of the dataset's description, and their execution from a stored state."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from kmfast import TwoPhase

from .. import reference
from ..internals import (
    BatchOptions,
    DatasetInfo,
    FitOptions,
    FitState,
    Observer,
    ThreadPool,
    execute_plan,
    load_in_memory,
    parse_init,
    plan_fit,
    presets,
)

FLAT = "DrawCoreset SeedCandidates FitCandidates MergeCenters"
EMA = "RunEma SplitMerge"


def describe_dataset(n, d, **fields):
    return DatasetInfo(n, d, n * d, n, **fields)


def get_stage_names(plan):
    return " ".join(type(stage).__name__ for stage in plan if stage.run_if is None)


@pytest.mark.parametrize(
    ("info", "options", "expected"),
    [
        (describe_dataset(150, 4), FitOptions(3), f"{FLAT} ReleaseSample RunLloyd AssignLabels"),
        (describe_dataset(10**5, 1), FitOptions(8), "SolveColumn RunLloyd AssignLabels"),
        (
            describe_dataset(10**5, 20),
            FitOptions(8, parse_init("k-means++")),
            "InitKMeansPP RunLloyd AssignLabels",
        ),
        (
            describe_dataset(10**6, 20, is_local=False),
            FitOptions(8, parse_init("random")),
            "DrawByWeight InitRandom ReleaseSample RunLloyd AssignLabels",
        ),
        (
            describe_dataset(10**5, 128, is_sparse=True),
            FitOptions(1024, preset=presets.LOW),
            f"{FLAT} ReleaseSample SwapResiduals RunLloyd AssignLabels",
        ),
        (
            describe_dataset(10**6, 128),
            FitOptions(1024),
            f"DrawCoreset BuildTree ExtractCandidates MergeLeaves {EMA} {EMA} {EMA} DecodeCenters "
            "ReleaseSample AssignLabels AssignLabels",
        ),
        (
            describe_dataset(10**6, 128, is_local=False),
            FitOptions(1024),
            f"DrawCoreset BuildTree ExtractCandidates MergeLeaves {EMA} {EMA} {EMA} DecodeCenters "
            "ReleaseSample SwapResiduals RunLloyd AssignLabels",
        ),
    ],
)
def test_plan_fit_returns_expected_stages(info, options, expected):
    plan = plan_fit(info, options)
    assert get_stage_names(plan) == expected
    assert pickle.loads(pickle.dumps(plan)) == plan


class StateRecorder(Observer):
    def __init__(self):
        self.states = []

    def on_stage_end(self, stage, state):
        self.states.append(pickle.dumps(state))


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (np.asarray, FitOptions(12)),
        (sp.csr_array, FitOptions(12)),
        (np.asarray, FitOptions(12, preset=presets.HIGH)),
        (np.asarray, FitOptions(12, batches=BatchOptions(256, 0, 10, 0.01))),
        (np.asarray, FitOptions(600)),
        (np.asarray, FitOptions(600, preset=presets.LOW)),
    ],
)
def test_execute_plan_resumes_after_any_stage(convert, options):
    X = reference.make_blobs(np.random.default_rng(0).normal(size=(40, 24)), 500)[0]
    recorder = StateRecorder()
    with ThreadPool(2) as pool:
        dataset = load_in_memory(convert(X), None, "euclidean", pool)
        plan = plan_fit(dataset.info, options)
        expected = execute_plan(plan, dataset, FitState(np.random.default_rng(0)), [recorder])
        assert len(recorder.states) == len(plan)
        for stored in recorder.states:
            actual = execute_plan(plan, dataset, pickle.loads(stored))
            assert_array_equal(*(reference.to_float64(s.centers) for s in (actual, expected)))


@pytest.mark.parametrize("init", [TwoPhase(), TwoPhase(alpha=0.5), TwoPhase(rule="rank")])
@pytest.mark.parametrize("preset", presets.EFFORTS.values(), ids=presets.EFFORTS)
@pytest.mark.parametrize(("d", "k"), [(2, 600), (48, 128), (384, 1024), (48, 2000)])
def test_plan_fit_covers_switch_to_tree(init, preset, d, k):
    options = FitOptions(k, parse_init(init), preset=preset)
    for n in np.geomspace(k, 10**6, 40).astype(int).tolist():
        assert get_stage_names(plan_fit(describe_dataset(n, d), options)).endswith("AssignLabels")
