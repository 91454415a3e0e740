"""The benchmark command, at the smoke scale and without the optional peers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SUITES = ("fit", "quality", "features", "resources", "calibrate")

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (ROOT / "bench").exists(),
    reason="the benchmarks need Linux and a checkout of the repository",
)


def run_smoke_benchmarks(output_directory, *arguments):
    options = ["--smoke", "--no-peers", "--output", output_directory]
    command = [sys.executable, "-m", "bench", *arguments, *options]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=300)
    return {suite: json.loads((output_directory / f"{suite}.json").read_text()) for suite in SUITES}


@pytest.mark.slow
def test_bench_renders_all_suites_and_updates_only_selected_cases(tmp_path):
    before = run_smoke_benchmarks(tmp_path, "all")
    after = run_smoke_benchmarks(tmp_path, "fit", "efforts/patches")

    page = (tmp_path / "benchmarks.md").read_text("utf-8")
    for suite, results in after.items():
        assert results["tables"]
        assert all(f"`python -m bench {suite} {table}`" in page for table in results["tables"])
        assert str(ROOT) not in json.dumps(results)
    assert "patches, k = 256" in (tmp_path / "speed.svg").read_text("utf-8")

    old, new = (
        results["fit"]["tables"]["efforts"].pop("patches-256") for results in (before, after)
    )
    assert new["columns"]["medium"]["inertia"] == old["columns"]["medium"]["inertia"]
    assert new != old
    assert all(after[suite]["tables"] == before[suite]["tables"] for suite in SUITES)
