import os
from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings

from .internals import BUILDS, force_quantization, isa, threads

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500)
settings.load_profile("quick")


@pytest.fixture(params=[isa.name] if os.environ.get("KMFAST_NATIVE") else isa.SUPPORTED)
def build(request, monkeypatch):
    """Each build that this CPU can run, with threads even for the smallest input."""
    monkeypatch.setattr(isa, "name", request.param)
    monkeypatch.setattr(isa, "core", import_module(f"{BUILDS[request.param].core}._core"))
    monkeypatch.setattr(isa, "sparse", import_module(f"{BUILDS[request.param].sparse}._sparse"))
    monkeypatch.setattr(threads, "MIN_THREAD_WORK_NS", 1e-3)
    monkeypatch.setattr(threads, "MIN_CALL_WORK_NS", 0)


@pytest.fixture(params=["float32", "8-bit"])
def precision(request, monkeypatch):
    force_quantization(monkeypatch, request.param == "8-bit")
    return request.param
