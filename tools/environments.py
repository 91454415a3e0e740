"""Programs and Pythons for other platforms. They are fetched once, and cached per user."""

import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kmfast"
PYTHON = "3.11"  # the oldest that the wheels serve
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
# Prefixes of variables that would change what is built, imported or cached.
IGNORED_VARIABLES = ("KMFAST_", "PYTHON", "CFLAGS", "CPPFLAGS", "LDFLAGS", "ARCHFLAGS")


def make_environment(**variables: object) -> dict[str, str]:
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(IGNORED_VARIABLES)
    }
    inherited["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{inherited['PATH']}"
    return inherited | {name: str(value) for name, value in variables.items()}


def run_command(*command: object, cwd: Path = ROOT, **variables: object) -> str:
    """Return the command's output. It is printed only if the command fails."""
    arguments = [str(word) for word in command]
    process = subprocess.run(
        arguments,
        cwd=cwd,
        env=make_environment(**variables),
        input="",
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(f"{process.stdout}{process.stderr}\nFailed: {' '.join(arguments)}")
    return process.stdout


def install_debian_packages(*packages: str) -> None:
    print(f"Installing {' '.join(packages)} with apt-get", flush=True)
    apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
    run_command(*apt, "update")
    run_command(*apt, "install", "--yes", "--no-install-recommends", *packages)


def ensure_debian_program(program: str, *packages: str) -> str:
    """Install `packages` if `program` is missing, and return `program`."""
    if not shutil.which(program):
        install_debian_packages(*packages)
    return program


def get_requirements(extra: str) -> list[str]:
    """Return the requirements of kmfast with `extra`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = set(project["dependencies"])
    for line in project["optional-dependencies"].get(extra, []):
        others = line.removeprefix("kmfast[")[:-1].split(",") if line.startswith("kmfast[") else []
        requirements |= {
            requirement for other in others for requirement in get_requirements(other)
        } or {line}
    return sorted(requirements)


def create_conda_prefix(name: str, platform: str, *packages: str, pypi: Sequence[str] = ()) -> Path:
    """Return a prefix with conda-forge's `packages`, of which Python is the first, and `pypi`."""
    prefix, contents = CACHE / name, "\n".join([platform, *packages, *pypi])
    stamp = prefix / "contents.txt"
    if stamp.exists() and stamp.read_text() == contents:
        return prefix
    if not shutil.which("micromamba"):
        sys.exit("This needs micromamba on the PATH, to install from conda-forge.")
    print(f"Setting up {prefix}", flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    run_command(
        "micromamba", "create", "--yes", "-p", prefix, "--platform", platform, *channel, *packages
    )
    if pypi and platform == "linux-64":
        run_command(prefix / "bin/python", *PIP[1:], "install", "--only-binary=:all:", *pypi)
    elif pypi:
        tags = ["manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 29))]
        site, pip_options = prefix / f"lib/python{PYTHON}/site-packages", []
        if platform == "win-64":
            tags, site, pip_options = ["win_amd64"], prefix / "Lib/site-packages", ["--no-compile"]
        version = packages[0].removeprefix("python=")
        pip_options += [f"--python-version={version}", *(f"--platform={tag}" for tag in tags)]
        run_command(
            *PIP,
            "install",
            "--only-binary=:all:",
            "--upgrade",
            "--target",
            site,
            *pip_options,
            *pypi,
        )
    stamp.write_text(contents)
    return prefix
