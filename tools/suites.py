"""Installs a platform's wheel and tests it: python -m tools.suites NAME [pytest's arguments]."""

import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from . import cross
from .environments import (
    PIP,
    PYTHON,
    ROOT,
    create_conda_prefix,
    ensure_debian_program,
    get_requirements,
    make_environment,
    run_command,
)

INSTALL = [*PIP[1:], "install", "--force-reinstall", "--no-deps", "--no-index", "--no-compile"]
# The subset for an emulator, which is 20 times slower than the CPU.
EXACTNESS_TESTS = [
    "--durations=5",
    *("-k", "not (chosen_probes or skips_most_groups)"),  # these count work, on large inputs
    *("-m", "not slow", "tests/assign", "tests/data/test_numerics.py"),
    *("tests/data/test_primitives.py", "tests/runtime/test_builds.py", "tests/api/test_pickles.py"),
]
CONCURRENCY_TESTS = [
    "tests/runtime/test_concurrency.py",
    "tests/runtime/test_threads.py",
    "tests/assign",
]
ARM_CPUS = {"neoverse-n1": "dotprod", "cortex-a53": "baseline"}


def write_launcher(path: Path, command: str) -> Path:
    """Write a script that runs an emulated Python."""
    path.write_text(f'#!/bin/sh\n{command} "$@"\n')
    path.chmod(0o755)
    return path


def run_pytest(pythons: dict[str, Path], arguments: Sequence[str], **variables: object) -> None:
    """Run the tests in each Python at once, away from the source, which would hide the wheel."""
    start_time, runs = time.monotonic(), {}
    for name, python in pythons.items():
        directory = cross.WORK_DIRECTORY / "tests" / name
        shutil.rmtree(directory, ignore_errors=True)
        for part in ("tests", "docs", "examples"):
            shutil.copytree(ROOT / part, directory / part, ignore=shutil.ignore_patterns("*.pyc"))
        for part in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / part, directory)
        # Through pipes, since Python under Wine cannot use a file or a terminal as a stream.
        command = shlex.join([str(python), "-u", "-m", "pytest", *arguments])
        redirection = "| tee" if len(runs) == 0 else "| cat >"
        runs[directory / "log.txt"] = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", f": | {command} 2>&1 {redirection} log.txt"],
            cwd=directory,
            env=make_environment(**variables),
        )
    codes = [process.wait() for process in runs.values()]
    for log in list(runs)[1:]:
        print(log.read_text())
    for name, code in zip(pythons, codes, strict=True):
        print(f"{name}: {'FAILED' if code else 'passed'}, in {time.monotonic() - start_time:.0f} s")
    if any(codes):
        sys.exit(1)


def expect_build(python: Path, expected: str) -> None:
    code = "import kmfast; print(kmfast.instruction_set())"
    actual = run_command(python, "-c", code, cwd=cross.WORK_DIRECTORY).strip()
    if actual != expected:
        sys.exit(f"{python.name} selected the build {actual!r}, and not {expected!r}.")
    print(f"{python.name} selects {actual}", flush=True)


def install_on_linux(wheel: Path) -> Path:
    python = (
        create_conda_prefix("linux", "linux-64", f"python={PYTHON}", pypi=get_requirements("test"))
        / "bin/python"
    )
    run_command(python, *INSTALL, wheel)
    return python


def run_linux_suite(wheel: Path, arguments: Sequence[str]) -> None:
    run_pytest({"linux": install_on_linux(wheel)}, arguments)


def run_aarch64_suite(wheel: Path, arguments: Sequence[str]) -> None:
    """On glibc 2.28. Each CPU tests the one build that it picks."""
    qemu = ensure_debian_program("qemu-aarch64", "qemu-user")
    packages = f"python={PYTHON}", "sysroot_linux-aarch64=2.28"
    prefix = create_conda_prefix(
        "aarch64", "linux-aarch64", *packages, pypi=get_requirements("test")
    )
    system, pythons = prefix / "aarch64-conda-linux-gnu/sysroot", {}
    for cpu in ARM_CPUS:
        path = prefix / "bin" / cpu
        options = f"-cpu {cpu} -L {system} -E LD_LIBRARY_PATH={prefix}/lib -0 {path}"
        pythons[cpu] = write_launcher(path, f"exec {qemu} {options} {prefix}/bin/python{PYTHON}")
    run_command(pythons[cpu], *INSTALL, wheel)
    for cpu, build in ARM_CPUS.items():
        expect_build(pythons[cpu], build)
    run_pytest(pythons, arguments or EXACTNESS_TESTS, KMFAST_NATIVE=1, OPENBLAS_NUM_THREADS=1)


def run_windows_suite(wheel: Path, arguments: Sequence[str]) -> None:
    ensure_debian_program("wine", "wine", "wine64")
    # pip reads markers as the host's, and micromamba puts its own pip in the host's directory.
    extra = ["colorama", "pip", "tzdata"]
    # Before 3.13, Dask waits for a clock as coarse as Windows', and under Wine it waits forever.
    prefix = create_conda_prefix(
        "windows", "win-64", "python=3.13", pypi=get_requirements("test") + extra
    )
    # NumPy and threadpoolctl need Microsoft's C and OpenMP libraries in place of Wine's.
    # Wine's WMI crashes the platform module, which does without it.
    libraries = "ucrtbase,vcomp140=n,b;wbemprox,mscoree,winedbg.exe="
    settings = f"WINEPREFIX={prefix}/wine WINEDEBUG=-all WINEDLLOVERRIDES='{libraries}'"
    python = write_launcher(prefix / "python", f"{settings} exec wine {prefix}/python.exe")
    if not (prefix / "wine").exists():
        run_command("sh", "-c", f"{settings} wine winecfg -v win10")
    if not (library := prefix / "wine/drive_c/windows/system32/bcryptprimitives.dll").exists():
        options = ["-target", "x86_64-windows-gnu", "-O3", "-s", "-shared", "-ladvapi32"]
        run_command(
            ROOT / "tools/zig-cc", *options, ROOT / "tools/bcryptprimitives.c", "-o", library
        )
    run_command(python, *INSTALL, f"Z:{wheel}")
    run_pytest({"windows": python}, arguments, PYTHONUTF8=1)  # the tests read the manual


def run_source_suite(arguments: Sequence[str]) -> None:
    """pip with GCC 8, which is refused, and with GCC 9 on free-threaded Python, for this CPU."""
    pypi = [
        *get_requirements(""),
        "Cython",
        "hypothesis",
        "pytest",
        "pytest-benchmark",
        "setuptools",
    ]
    pypi += ["dask"]  # the rest of the test extra may have no free-threaded wheels
    python = (
        create_conda_prefix("free-threaded", "linux-64", "python-freethreading", pypi=pypi)
        / "bin/python"
    )
    copy = cross.WORK_DIRECTORY / "free-threaded"
    shutil.rmtree(copy, ignore_errors=True)
    with cross.lock_source() as directory:
        shutil.copytree(directory, copy)
    install = [python, *INSTALL, "--no-build-isolation", copy]
    old, oldest = (
        create_conda_prefix(f"gcc-{n}", "linux-64", f"gcc_impl_linux-64={n}")
        / "bin/x86_64-conda-linux-gnu-gcc"
        for n in (8, 9)
    )
    failure = subprocess.run(install, env=make_environment(CC=old), capture_output=True, text=True)
    if not failure.returncode or "GCC 9 or later" not in failure.stderr:
        sys.exit(f"{failure.stderr}\nThe build with GCC 8 did not print the compiler requirements.")
    print("GCC 8 is rejected with the compiler requirements. Building with GCC 9", flush=True)
    run_command(*install, CC=oldest, KMFAST_NATIVE=1)
    run_pytest({"free-threaded": python}, arguments or CONCURRENCY_TESTS, KMFAST_NATIVE=1)


SUITES = {"linux": run_linux_suite, "aarch64": run_aarch64_suite, "windows": run_windows_suite}

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    if name == "source":
        run_source_suite(arguments)
    else:
        SUITES[name](cross.build_wheel(name), arguments)
