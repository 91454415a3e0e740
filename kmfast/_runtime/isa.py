"""Selects the kernel build for this CPU. `KMFAST_ISA` can select a lower one."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from .instruction_sets import BUILDS

try:
    from ._cpu import FEATURES
except ModuleNotFoundError as error:
    raise ImportError(
        "kmfast was imported from a source directory that has not been built. Run `make` there, "
        "or leave the directory to use an installed kmfast."
    ) from error

SUPPORTED = [name for name, build in BUILDS.items() if FEATURES.issuperset(build.features)]

name = os.environ.get("KMFAST_ISA") or SUPPORTED[-1]
if name not in BUILDS:
    raise ValueError(f"KMFAST_ISA must be one of {', '.join(BUILDS)}, got {name!r}.")
if name not in SUPPORTED:
    name = SUPPORTED[-1]

if TYPE_CHECKING:
    from .. import _core as core
    from .. import _sparse as sparse
else:
    core = import_module(f"{BUILDS[name].core}._core")
    sparse = import_module(f"{BUILDS[name].sparse}._sparse")
