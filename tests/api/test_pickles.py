"""Objects that a release pickled are restored completely."""

import copy
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kmfast
from kmfast import KMeans, TimeSteps, TwoPhase

from .. import reference
from ..pickles.store import ROWS, X

FIXTURE_DIRECTORIES = sorted(Path(__file__).parents[1].glob("pickles/format*"))
every_release = pytest.mark.parametrize(
    "directory", FIXTURE_DIRECTORIES, ids=lambda directory: directory.name
)


def load_fixture(directory, name):
    with np.load(directory / f"{name}.npz") as outputs:
        return pickle.loads((directory / f"{name}.pkl").read_bytes()), dict(outputs)


@every_release
@pytest.mark.parametrize("name", ROWS)
def test_stored_model_predicts_prints_and_clones(directory, name):
    (model, outputs), rows = load_fixture(directory, name), ROWS[name]
    for instance in (model, pickle.loads(pickle.dumps(model))):
        assert_array_equal(instance.predict(rows), outputs["labels"])
        assert_allclose(instance.transform(rows), outputs["distances"], rtol=1e-5, atol=1e-12)
        assert re.findall(r"\w+=[^,()]+", repr(instance).replace("tol=0.0001", "")) == re.findall(
            r"\w+=[^,()]+", str(outputs["printed"])
        )
    assert reference.is_same_partition(clone(model).fit(rows).labels_, outputs["labels"])
    assert reference.is_same_partition(model.fit(rows).labels_, outputs["labels"])


@every_release
def test_stored_options_and_names_are_restored(directory):
    model = load_fixture(directory, "options")[0]
    assert (model.init, model.time_steps) == (TwoPhase(0.5, 3), TimeSteps(0.1, 2))
    assert (model.effort, model.compute_labels, model.converged_) == ("medium", True, True)
    assert model.fixed_centers is None
    assert model.tol == (1e-4 if directory.name == "format0" else "auto")
    assert list(load_fixture(directory, "frame")[0].feature_names_in_) == ["a", "b", "c"]


@every_release
def test_stored_stream_resumes(directory):
    model, outputs = load_fixture(directory, "stream")
    assert_allclose(model.partial_fit(X[130:]).cluster_centers_, outputs["resumed"], rtol=1e-12)
    assert model.n_steps_ == 3


@every_release
def test_stored_results_are_restored(directory):
    (selection, outputs), (comparison, table) = (
        load_fixture(directory, "selection"),
        load_fixture(directory, "comparison"),
    )
    assert (repr(selection), repr(comparison)) == (outputs["printed"], table["printed"])
    assert selection.trace["kept"].sum() == selection.n_clusters == len(selection.centers)
    assert comparison.rows[0]["variant"] == "lloyd"


class Subclass(KMeans):
    pass


def make_public_objects():
    results = [
        load_fixture(FIXTURE_DIRECTORIES[0], name)[0]
        for name in ("stream", "selection", "comparison")
    ]
    return [
        *results,
        KMeans(),
        kmfast.BalancedKMeans(),
        TwoPhase(),
        TimeSteps(),
        TwoPhase().candidates(X, 4),
    ]


def test_pickles_name_no_private_module():
    for instance in [*make_public_objects(), kmfast.k_means, kmfast.select_centers]:
        assert b"kmfast._" not in pickle.dumps(instance)
    for instance in [*make_public_objects(), Subclass(3).fit(X)]:
        assert (
            type(pickle.loads(pickle.dumps(instance)))
            is type(copy.copy(instance))
            is type(instance)
        )


def test_future_format_raises():
    for instance in make_public_objects():
        with pytest.raises(ValueError, match=f"{type(instance).__name__} was stored in format 99"):
            instance.__setstate__(instance.__getstate__() | {"_format": 99})


@pytest.mark.parametrize("name", kmfast.__all__)
def test_source_is_inspectable(name):
    assert name in inspect.getsource(getattr(kmfast, name))


@pytest.mark.parametrize("directory", FIXTURE_DIRECTORIES[1:], ids=lambda directory: directory.name)
def test_classes_added_in_format_1_are_restored(directory):
    limited, outputs = load_fixture(directory, "balanced")
    assert_array_equal(limited.assign(X, size_max=limited.size_max), outputs["labels"])
    assert_array_equal(limited.prices_, outputs["prices"])
    assert_array_equal(clone(limited).fit(X).cluster_centers_[0], X[0])
    result, outputs = load_fixture(directory, "sweep")
    assert repr(result) == outputs["printed"]
    assert_array_equal(result.model(4).predict(X), result.model(4).labels_)
    candidates, outputs = load_fixture(directory, "candidates")
    assert_allclose(np.sort(candidates.reduce(), 0), np.sort(outputs["centers"], 0))
