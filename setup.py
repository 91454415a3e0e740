"""Compiles the kernels, once for each instruction set. The metadata is in pyproject.toml."""

import os
import platform
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, ExecError, PlatformError

COMPILER_ADVICE = """kmfast cannot be built with this compiler. It needs Python's headers, and:
  Linux    GCC 9 or later, or Clang 14 or later. Choose one with CC, such as CC=gcc-12.
  macOS    Apple's Clang, from `xcode-select --install`.
  Windows  Clang; not MSVC or MinGW's GCC. With CC unset, it uses that of the ziglang package."""

# Such as linux-aarch64, win-amd64 or macosx-11.0-arm64. A cross build sets _PYTHON_HOST_PLATFORM.
TARGET = sysconfig.get_platform()
if TARGET.startswith("macosx"):  # each architecture has its own builds, so no universal2 wheel
    native_arch = TARGET.rpartition("-")[2].replace("universal2", platform.machine())
    arch, *others = os.environ.setdefault("ARCHFLAGS", f"-arch {native_arch}").split()[1::2] or [
        native_arch
    ]
    if others:
        sys.exit("kmfast builds for one architecture at a time. Name only one in ARCHFLAGS.")
    TARGET = os.environ["_PYTHON_HOST_PLATFORM"] = f"{TARGET.rpartition('-')[0]}-{arch}"
WINDOWS = TARGET.startswith("win")
MACHINE = TARGET.rpartition("-")[2].replace("amd64", "x86_64").replace("arm64", "aarch64")
ABI3 = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Python has none

ALL_BUILDS = runpy.run_path("kmfast/_runtime/instruction_sets.py")["BUILDS"]
BUILDS = [build for build in ALL_BUILDS.values() if build.machine in (None, MACHINE)]
if os.environ.get("KMFAST_NATIVE"):  # only this CPU's best, for a quick edit loop
    macros = subprocess.check_output("cc -march=native -dM -E - < /dev/null", shell=True, text=True)
    features = re.findall(r"#define __(?:arm_feature_)?([a-z0-9]+)(?:__)? ", macros.lower())
    BUILDS = [build for build in BUILDS if set(build.features) <= set(features)][-1:]

# Fused multiply-adds are written out, so that a distance is the same wherever it is inlined.
# The error margins and the NaN checks need IEEE arithmetic, so -ffast-math in CFLAGS is overridden.
FLAGS = ["-O3", "-g0", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"]
FLAGS += ["-fno-strict-aliasing", "-fsigned-char"]  # char is signed on x86
# The kernels rely on inlining to specialize their loops.
FLAGS += ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]
FLAGS += ["-DPy_LIMITED_API=0x030B0000" if ABI3 else "-DPy_GIL_DISABLED=1", "-Ikmfast/_kernels"]
# -Ofast, -ffast-math and -funsafe-math-optimizations each link in code that enables flush-to-zero
# in the importing process. These flags cancel them.
LINK_FLAGS = ["-O3", "-fno-fast-math", "-fno-unsafe-math-optimizations"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
    "freethreading_compatible": True,
}


def make_extension(package: str, source: str, directory: str, flags: list[str]) -> Extension:
    """`directory` has the kernels that only this module includes."""
    patterns = ["**/*.h"] + (["simd.pxd", "common/*.*", f"{directory}/**/*.*"] if directory else [])
    return Extension(
        f"{package}.{os.path.basename(source)}",
        [f"kmfast/{source}.pyx"],
        depends=[path for p in patterns for path in glob(f"kmfast/_kernels/{p}", recursive=True)],
        py_limited_api=ABI3,
        extra_compile_args=FLAGS + flags,
        extra_link_args=LINK_FLAGS,
    )


def split_variable(variable: str) -> list[str]:
    """Split an environment variable like a shell, except that a backslash is part of a path."""
    return shlex.split(os.environ.get(variable, "").replace("\\", "/"))


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        """The first module is small, and shows whether the compiler is supported."""
        first, *others = self.extensions
        self.cythonize_extension(first)
        try:
            self.build_extension(first)
        except (CompileError, ExecError) as error:
            raise PlatformError(f"{error}\n\n{COMPILER_ADVICE}") from error
        for extension in others:
            self.cythonize_extension(extension)
        super().build_extensions()

    def cythonize_extension(self, extension: Extension) -> None:
        extension.sources = cythonize(
            [extension],
            build_dir=f"build/{extension.name.rpartition('.')[0]}",
            include_path=["kmfast/_kernels"],
            compiler_directives=DIRECTIVES,
        )[0].sources


class BuildForWindows(BuildKernels):
    """setuptools would call MSVC, which has no vector types."""

    def get_ext_filename(self, name: str) -> str:
        return os.path.join(*name.split(".")) + ".pyd" if ABI3 else super().get_ext_filename(name)

    def build_extension(self, extension: Extension) -> None:
        zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{MACHINE}-windows-gnu", "-s"]
        clang = split_variable("CC") or zig
        linked = Path(
            self.build_temp, extension.name, "module.pyd"
        )  # linkers write extra files there
        linked.parent.mkdir(parents=True, exist_ok=True)
        compiled = str(linked.with_suffix(".obj"))
        flags = [*split_variable("CFLAGS"), *(f"-I{directory}" for directory in self.include_dirs)]
        flags += [*extension.extra_compile_args, "-fomit-frame-pointer", "-DMS_WIN64=", "-DNDEBUG"]
        self.spawn([*clang, *flags, "-c", *extension.sources, "-o", compiled])
        flags = [
            *split_variable("LDFLAGS"),
            *(f"-L{f}" for f in self.library_dirs if os.path.isdir(f)),
        ]
        flags += ["-lpython3" if ABI3 else f"-lpython3{sys.version_info.minor}t"]
        self.spawn([*clang, "-shared", compiled, *flags, *LINK_FLAGS, "-o", str(linked)])
        path = Path(self.get_ext_fullpath(extension.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(linked, path)


extensions = [make_extension("kmfast._runtime", "_runtime/_cpu", "", [])]
extensions += [make_extension(build.core, "_core", "dense", build.flags) for build in BUILDS]
for package in dict.fromkeys(build.sparse for build in BUILDS):
    base_build = next(build for build in ALL_BUILDS.values() if build.sparse == package)
    extensions.append(make_extension(package, "_sparse", "sparse", base_build.flags))

wheel = {"py_limited_api": "cp311"} if ABI3 else {}
setup(
    ext_modules=extensions,
    cmdclass={"build_ext": BuildForWindows if WINDOWS else BuildKernels},
    options={"bdist_wheel": wheel, "build_ext": {"parallel": True}},
)
