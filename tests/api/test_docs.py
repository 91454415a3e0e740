"""The code in the manual, the docstrings and the examples runs."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import kmfast
from kmfast import BalancedKMeans, KMeans, plot

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text(encoding="utf-8")
]
PUBLIC = [getattr(kmfast, name) for name in kmfast.__all__]
PUBLIC += [plot.aggregate, plot.history, plot.selection, plot.sweep]
METHODS = [KMeans.nearest_centers, KMeans.nearest_rows, KMeans.to_sklearn, BalancedKMeans.assign]
EXAMPLES = {
    "quantize_photo": "Wrote quantized.png",
    "ivf_index": "Recall@10 from 8 of 512 lists: 0.9",
    "text_topics": " documents: ",
    "aggregate_alpha": "Wrote aggregate.png",
    "territories": "Wrote territories.png",
    "dask_cluster": "[200000 200000 200000 200000 200000]",
}


def is_runnable(source):
    """On macOS, faiss and scikit-learn each bundle libomp, and two copies are reported to crash."""
    return sys.platform != "darwin" or "import faiss" not in source


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_manual_code_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    blocks = list(filter(is_runnable, blocks))
    exec(compile("\n".join(blocks), str(page), "exec"), {})


@pytest.mark.parametrize("named", PUBLIC + METHODS, ids=lambda named: named.__qualname__)
def test_docstring_examples_run(named):
    matplotlib.use("agg")
    test = doctest.DocTestParser().get_doctest(named.__doc__, {}, named.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    pyplot.close("all")
    assert failed == 0 < attempted


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_example_scripts_run(script, tmp_path):
    if not is_runnable(script.read_text(encoding="utf-8")):
        pytest.skip("loads faiss and scikit-learn in one process")
    environment = os.environ | {"MPLBACKEND": "agg"}
    output = subprocess.check_output(
        [sys.executable, script], cwd=tmp_path, env=environment, text=True
    )
    assert EXAMPLES[script.stem] in output
