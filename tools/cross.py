"""Builds a platform's wheel from the sdist, with Zig's Clang."""

import fcntl
import re
import shutil
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .environments import PYTHON, ROOT, create_conda_prefix, run_command

WORK_DIRECTORY = ROOT / "build/platforms"
WHEELHOUSE = ROOT / "wheelhouse"
BUILD = [sys.executable, "-m", "build", "--no-isolation"]


class Platform(NamedTuple):
    python: str  # as sysconfig, conda-forge and Zig name it
    conda: str
    zig: str


PLATFORMS = {
    "linux": Platform("linux-x86_64", "linux-64", "x86_64-linux-gnu.2.28"),
    "aarch64": Platform("linux-aarch64", "linux-aarch64", "aarch64-linux-gnu.2.28"),
    "windows": Platform("win-amd64", "win-64", ""),  # setup.py calls Zig itself
    "macos": Platform("macosx-11.0-arm64", "osx-arm64", "aarch64-macos.11.0"),
}


@contextmanager
def lock_source() -> Iterator[Path]:
    """Yield the unpacked sdist, locked against concurrent builds."""
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open(WORK_DIRECTORY / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield unpack_sdist()


def unpack_sdist() -> Path:
    """Keep Cython's output from the last build, so that unchanged modules are not recompiled."""
    directory = WORK_DIRECTORY / "source"
    shutil.rmtree(ROOT / "kmfast.egg-info", ignore_errors=True)  # it would add to MANIFEST.in
    for old in [
        *WORK_DIRECTORY.glob("kmfast-*"),
        *directory.glob("build/lib.*"),
        *directory.glob("build/temp.*"),
    ]:
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    run_command(*BUILD, "--sdist", "--outdir", WORK_DIRECTORY)
    (sdist,) = WORK_DIRECTORY.glob("kmfast-*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(WORK_DIRECTORY, filter="data")
    unpacked = WORK_DIRECTORY / sdist.name.removesuffix(".tar.gz")
    if (directory / "build").exists():
        (directory / "build").rename(unpacked / "build")
    shutil.rmtree(directory, ignore_errors=True)
    return unpacked.rename(directory)


def get_headers(name: str) -> Path:
    prefix = create_conda_prefix(f"headers-{name}", PLATFORMS[name].conda, f"python={PYTHON}")
    return next(prefix.glob("include/**/Python.h")).parent


def repair_wheel(built: Path, machine: str) -> Path:
    """auditwheel accepts no tag of another architecture, but detects the oldest compatible one."""
    run_command("auditwheel", "repair", "--plat", "auto", "--wheel-dir", built.parent, built)
    (repaired,) = built.parent.glob("*manylinux*.whl")
    if min(map(int, re.findall(r"manylinux_2_(\d+)", repaired.name))) > 28:
        sys.exit(f"{repaired.name} needs more than glibc 2.28.")
    tag = f"manylinux_2_28_{machine}"
    return built.parent / run_command("wheel", "tags", "--platform-tag", tag, repaired).strip()


def build_wheel(name: str) -> Path:
    """Build and audit the wheel for platform `name`, and copy it to the wheelhouse."""
    platform, include, start_time = PLATFORMS[name], get_headers(name), time.monotonic()
    if name == "windows":
        flags = {"CC": "", "CFLAGS": f"-I{include}", "LDFLAGS": f"-L{include.parent}/libs"}
    else:
        cc = f"{ROOT}/tools/zig-cc -target {platform.zig}"
        link = "-undefined dynamic_lookup" if name == "macos" else ""
        options = "-fno-strict-overflow" + " -fomit-frame-pointer" * (name == "linux")
        flags = {"CC": cc, "LDSHARED": f"{cc} -shared {link}", "CFLAGS": f"-I{include} {options}"}
    output_directory = WORK_DIRECTORY / name
    print(f"Building for {platform.python}", flush=True)
    with lock_source() as directory:
        shutil.rmtree(output_directory, ignore_errors=True)
        run_command(
            *BUILD,
            "--wheel",
            "-o",
            output_directory,
            directory,
            _PYTHON_HOST_PLATFORM=platform.python,
            **flags,
        )
    (built,) = output_directory.glob("*.whl")
    if platform.python.startswith("linux"):
        built = repair_wheel(built, platform.python.removeprefix("linux-"))
    run_command("abi3audit", "--strict", built)
    WHEELHOUSE.mkdir(exist_ok=True)
    size, seconds = built.stat().st_size / 1e6, time.monotonic() - start_time
    print(f"wheelhouse/{built.name}: {size:.1f} MB, in {seconds:.0f} s", flush=True)
    return Path(shutil.copy(built, WHEELHOUSE))
