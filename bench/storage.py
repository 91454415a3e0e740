"""The JSON file of a suite: its rows, and the environment in which each row was measured."""

import datetime
import hashlib
import json
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_info

import kmfast

from .harness import Row
from .peers import OPTIONAL_PACKAGES


def describe_environment(include_peers: bool) -> dict[str, Any]:
    """Describe the hardware and software. The result has no path and no host name."""
    packages = ["kmfast", "numpy", "scipy", "scikit-learn"]
    packages += OPTIONAL_PACKAGES if include_peers else []
    cpu_models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas_kernels = {
        f"{library['internal_api']} {library['version']} ({library['architecture']})"
        for library in threadpool_info()
        if "architecture" in library
    }
    openmp_limits = [
        pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"
    ]
    return {
        "date": datetime.date.today().isoformat(),
        "cpu": cpu_models[0] if cpu_models else platform.machine(),
        "thread_count": min([joblib.cpu_count(), *openmp_limits]),
        "build": kmfast.instruction_set(),
        "blas": sorted(blas_kernels),
        "versions": {"Python": platform.python_version()} | {p: version(p) for p in packages},
    }


def load_results(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {"environments": {}, "tables": {}}


def save_row(path: Path, table: str, case: str, row: Row, environment: dict[str, Any]) -> None:
    """Replace one row in the file at `path`, and drop the environments that no row refers to."""
    results = load_results(path)
    key = hashlib.sha256(json.dumps(environment).encode()).hexdigest()[:6]
    results["tables"].setdefault(table, {})[case] = {"environment": key, "columns": row}
    environments = results["environments"] | {key: environment}
    used = {entry["environment"] for rows in results["tables"].values() for entry in rows.values()}
    results["environments"] = {key: environments[key] for key in sorted(used)}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")
