"""The kernel builds, in order of required CPU features. setup.py reads them too."""

from typing import NamedTuple


class Build(NamedTuple):
    machine: str | None  # None for any
    features: list[str]  # as the compiler and _cpu.pyx name them
    core: str  # the packages of the two compiled modules
    sparse: str
    # The width from which 8-bit scoring is faster, and the fraction of the tile's time it saves.
    min_quantized_columns: float = float("inf")
    quantized_saving: float = 0

    @property
    def flags(self) -> list[str]:
        if self.machine == "aarch64":
            return ["+".join(["-march=armv8.2-a", *self.features])]
        return [f"-m{name}" for name in self.features]


_AVX2 = ["avx2", "fma", "f16c", "bmi", "bmi2", "popcnt"]
_AVX512 = [*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"]
BUILDS = {
    "baseline": Build(None, [], "kmfast", "kmfast"),
    "avx2": Build("x86_64", _AVX2, "kmfast._builds.avx2", "kmfast._builds.avx2", 56, 0.6),
    "avx512": Build("x86_64", _AVX512, "kmfast._builds.avx512", "kmfast._builds.avx512", 56, 0.6),
    "vnni": Build(
        "x86_64", [*_AVX512, "avx512vnni"], "kmfast._builds.vnni", "kmfast._builds.avx512", 32, 0.75
    ),
    # Not timed: it uses VNNI's values, since both compute four products per 32-bit lane.
    "dotprod": Build("aarch64", ["dotprod"], "kmfast._builds.dotprod", "kmfast", 32, 0.75),
}
