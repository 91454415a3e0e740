"""Every private name that a test needs. Modules are patched where their names are read."""

# ruff: noqa: F401
from kmfast._assign import (
    dense,
    grouping,
    make_assigner,
    neighbors,
    partitioned,
    plan_dense,
    plan_sparse,
    precision,
)
from kmfast._assign.base import AssignOptions
from kmfast._assign.constrained import items
from kmfast._assign.precision import take_trial_rows
from kmfast._data import budget, partition
from kmfast._data.backends.dask import blocks as dask_blocks
from kmfast._data.base import DatasetInfo
from kmfast._data.budget import MemoryBudget
from kmfast._data.load import load_in_memory, load_initial_centers
from kmfast._plan import initialization, presets
from kmfast._plan.executor import execute_plan
from kmfast._plan.observers import Observer
from kmfast._plan.options import NAMED_INITS, BatchOptions, FitOptions, parse_init
from kmfast._plan.planner import plan_fit
from kmfast._runtime import cgroups, isa, memory, threads
from kmfast._runtime.instruction_sets import BUILDS
from kmfast._runtime.threads import ThreadPool
from kmfast._select_k import resolution
from kmfast._select_k.sequential_gate import compute_last_psi
from kmfast._stages import kmeanspp, merge, quantized_view, swaps, tree
from kmfast._stages.state import FitState
from kmfast._validation import arrays
from kmfast._workflows.predict import Predictor, Query


def force_quantization(monkeypatch, is_enabled):
    """Turn 8-bit scoring on or off, whatever its estimated gain."""
    monkeypatch.setattr(precision, "is_tile_dominant", lambda *_: is_enabled)
    monkeypatch.setattr(precision, "is_reranking_cheap", lambda *_: True)
