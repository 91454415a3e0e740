"""Which kernel builds are compiled, and which is selected."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from ..internals import isa, memory

ROOT = Path(__file__).parents[2]


def test_best_build_is_selected():
    """NumPy detects the CPU features independently."""
    numpy = "numpy._core" if np.__version__ >= "2" else "numpy.core"
    cpu_features = sys.modules[f"{numpy}._multiarray_umath"].__cpu_features__
    expected = {
        "baseline": True,
        "avx2": cpu_features["AVX2"] and cpu_features["FMA3"],
        "avx512": cpu_features["AVX512_SKX"],
        "vnni": cpu_features["AVX512_SKX"] and cpu_features["AVX512VNNI"],
        "dotprod": cpu_features["ASIMDDP"],
    }
    assert [name for name in expected if expected[name]] == isa.SUPPORTED
    assert isa.name == isa.SUPPORTED[-1] or "KMFAST_ISA" in os.environ
    widths = {"baseline": 4, "dotprod": 4, "avx2": 8, "avx512": 16, "vnni": 16}
    assert widths[isa.name] == isa.core.VECTOR_WIDTH


@pytest.mark.parametrize("name", ["baseline", "vnni", "dotprod", "sse9"])
@pytest.mark.slow
def test_kmfast_isa_only_lowers_build(name):
    code = "import kmfast; print(kmfast.instruction_set())"
    environment = os.environ | {"KMFAST_ISA": name}
    process = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    expected = {"baseline": "baseline", "sse9": ""}.get(name, isa.SUPPORTED[-1])
    assert process.stdout.strip() == expected
    assert expected or "KMFAST_ISA must be one of" in process.stderr


def test_physical_memory_matches_psutil():
    assert memory.get_physical_memory() == pytest.importorskip("psutil").virtual_memory().total


@pytest.fixture
def setup_py(tmp_path):
    """Runs setup.py in a copy of the source, for some target."""
    pytest.importorskip("Cython")
    if not (ROOT / "setup.py").exists() or os.name != "posix":
        pytest.skip("needs the source, and a Python that can be told of another target")
    shutil.copytree(ROOT / "kmfast", tmp_path / "kmfast", ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)

    def run_python(target, *arguments, **variables):
        variables = {"KMFAST_NATIVE": "", "ARCHFLAGS": "", **variables}
        environment = os.environ | variables | {"_PYTHON_HOST_PLATFORM": target}
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )

    return run_python


@pytest.mark.parametrize(
    ("target", "flags", "builds"),
    [
        ("win-amd64", "", "avx2 avx512 vnni"),
        ("linux-aarch64", "", "dotprod"),
        ("macosx-10.13-universal2", "-arch arm64", "dotprod"),
        ("linux-ppc64le", "", ""),
    ],
)
@pytest.mark.slow
def test_builds_follow_target(setup_py, target, flags, builds):
    code = """
import runpy, setuptools
setuptools.setup = lambda ext_modules, **_: print(*(module.name for module in ext_modules))
runpy.run_path("setup.py")
"""
    names = setup_py(target, "-c", code, ARCHFLAGS=flags).stdout.split()
    cores = ["kmfast._core", *(f"kmfast._builds.{name}._core" for name in builds.split())]
    assert [name for name in names if name.endswith("._core")] == cores


@pytest.mark.parametrize(
    ("target", "compiler"), [("linux-x86_64", "false"), ("win-amd64", "no-cl")]
)
@pytest.mark.slow
def test_unsupported_compiler_reports_requirements(setup_py, target, compiler):
    process = setup_py(target, "setup.py", "build_ext", CC=compiler)
    assert process.returncode
    assert "GCC 9 or later" in process.stderr
    assert "not MSVC" in process.stderr


@pytest.mark.slow
def test_fast_math_flags_are_overridden(setup_py, tmp_path):
    """Builds only the smallest module, since all have the same floating-point flags."""
    (tmp_path / "check.h").write_text(
        "#if __FAST_MATH__ || __FINITE_MATH_ONLY__ || __ASSOCIATIVE_MATH__\n#error\n#endif\n"
    )
    code = """
import runpy, setuptools, sys
setup = setuptools.setup
setuptools.setup = lambda ext_modules, **options: setup(ext_modules=ext_modules[:1], **options)
sys.argv = ["setup.py", "build_ext", "--inplace"]
runpy.run_path("setup.py")
sys.path.insert(0, "kmfast/_runtime")
import _cpu
assert sys.float_info.min / 2 > 0, "flush-to-zero is enabled"
"""
    flags = "-Ofast -ffast-math -funsafe-math-optimizations"
    variables = {"CFLAGS": f"{flags} -include check.h", "LDFLAGS": flags}
    result = setup_py(sysconfig.get_platform(), "-c", code, **variables)
    assert result.returncode == 0, result.stderr
