"""Tests the avx512 and vnni builds on an AVX2 CPU: python -m tools.simde [pytest's arguments].

A copy of the source is compiled against SIMDe's portable intrinsics, in build/simde.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from .environments import ROOT, install_debian_packages, make_environment, run_command

BUILD_DIRECTORY = ROOT / "build/simde"
BUILD_NAMES = ("avx512", "vnni")
PYTEST = [sys.executable, "-m", "pytest"]
KERNEL_TESTS = [
    *("-m", "not slow", "tests/data/test_primitives.py", "tests/assign"),
    *("-k", "not chosen_probes"),  # counts work on large inputs
]
TILE_TESTS = ["tests/data/test_primitives.py", "tests/assign/test_dense.py"]
# Appended to the copy's table of builds, which both setup.py and the import read.
BUILD_TABLE_PATCH = f"""
BUILDS = {{name: BUILDS[name]._replace(features=_AVX2) for name in {BUILD_NAMES}}}
Build.flags = property(
    lambda build: [f"-m{{name}}" for name in _AVX2]
    + ["-O1", "-w", "-Wno-psabi", "-flax-vector-conversions"]
    + ["-DEMULATE_VNNI"] * build.core.endswith("vnni")
)
"""
# An assembly statement cannot be emulated, so the equivalent intrinsic replaces it.
VPADDW_STATEMENT = r'__asm__\("vpaddw %1, %0, %0" : "\+v"\(sum\) : "v"\((.*)\)\);'
VPADDW_INTRINSIC = r"sum = (vi)X86(add_epi16)((vx)sum, \1);"


def compile_builds() -> None:
    """Copy the source with its modification times, so that unchanged modules are not recompiled."""
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    for name in ("kmfast", "tests"):
        shutil.rmtree(BUILD_DIRECTORY / name, ignore_errors=True)
        shutil.copytree(ROOT / name, BUILD_DIRECTORY / name, ignore=ignored)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, BUILD_DIRECTORY)
    with (BUILD_DIRECTORY / "kmfast/_runtime/instruction_sets.py").open("a") as table:
        table.write(BUILD_TABLE_PATCH)
    header = "kmfast/_kernels/isa/x86.h"
    text, count = re.subn(VPADDW_STATEMENT, VPADDW_INTRINSIC, (ROOT / header).read_text())
    if count != 1:
        sys.exit(f"Expected one vpaddw statement in {header}, found {count}.")
    (BUILD_DIRECTORY / header).write_text(text)
    shutil.copystat(ROOT / header, BUILD_DIRECTORY / header)
    # Under _kernels, the header is on the include path and is a dependency of every module.
    shutil.copy2(ROOT / "tools/immintrin.h", BUILD_DIRECTORY / "kmfast/_kernels")
    print("Compiling", *BUILD_NAMES, flush=True)
    run_command(sys.executable, "setup.py", "build_ext", "--inplace", cwd=BUILD_DIRECTORY)


def check_tile_coverage(build_name: str) -> None:
    """Exit unless the 8-bit tile's tests fail when its products are wrong."""
    selection = f"{build_name} and 8-bit and (extreme_codes or codes_of_equal_sign)"
    result = subprocess.run(
        [*PYTEST, *TILE_TESTS, "--tb=no", "-k", selection],
        cwd=BUILD_DIRECTORY,
        env=make_environment(ZERO_BYTE_PRODUCTS=1),
        capture_output=True,
        text=True,
    )
    if result.returncode != 1:  # pytest's exit code for failed tests
        sys.exit(f"{result.stdout}\nThe tests did not detect wrong 8-bit products in {build_name}.")
    print(f"{build_name} with injected faults:", result.stdout.splitlines()[-1], flush=True)


if __name__ == "__main__":
    if not Path("/usr/include/simde").exists():
        install_debian_packages("libsimde-dev")
    compile_builds()
    for name in BUILD_NAMES:
        check_tile_coverage(name)
    command = [*PYTEST, *(sys.argv[1:] or KERNEL_TESTS)]
    sys.exit(subprocess.run(command, cwd=BUILD_DIRECTORY, env=make_environment()).returncode)
