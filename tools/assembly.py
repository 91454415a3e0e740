"""Shows that ARM's tiles are 16 fmla or sdot a step, and keep their sums in registers."""

import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from . import cross
from .environments import ensure_debian_program, run_command

MODULE = "kmfast/_builds/dotprod/_core.abi3.so"
N_ACCUMULATORS = 16  # 8 rows by 2 panels
INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\s+(\w.*)$", re.MULTILINE)
BRANCH = re.compile(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*?0x([0-9a-f]+)")


def find_inner_loops(listing: str) -> Iterator[list[str]]:
    """The instructions from a backward branch's target to the branch, with no loop among them."""
    code = {int(address, 16): text for address, text in INSTRUCTION.findall(listing)}
    jumps = [(int(to[1], 16), end) for end, text in code.items() if (to := BRANCH.match(text))]
    loops = [(start, end) for start, end in jumps if start <= end and start in code]
    for start, end in loops:
        if not any(start <= a and b < end for a, b in loops):
            yield [code[address] for address in range(start, end + 4, 4)]


def check_tiles(name: str, module: Path) -> bool:
    """Print the tile's loops. Return whether both kinds exist, without vector spills."""
    options = ["--disassemble", "--no-show-raw-insn", "--mattr=+v8.5a,+dotprod"]
    listing = run_command(ensure_debian_program("llvm-objdump", "llvm"), *options, module)
    kinds, has_no_spills = set(), True
    for function, body in re.findall(r"(?ms)^[0-9a-f]+ <(\S+)>:$(.*?)^$", listing + "\n"):
        stack = "sp|x29" if re.search(r"x29, sp\b", body) else "sp"  # else x29 is any register
        for loop in find_inner_loops(body) if "_core_score_all" in function else []:
            counts = {
                word: sum(bool(re.search(pattern, text)) for text in loop)
                for word, pattern in [
                    ("fmla", "^fmla"), ("sdot", "^sdot"), ("loads", "^ld"), ("stores", "^st"),
                    ("vectors from the stack", rf"^ld\w*\s+[^xw\s].*\[({stack})"),
                    ("integers from the stack", rf"^ld\w*\s+[xw].*\[({stack})"),
                ]
            }  # fmt: skip
            if tile_kinds := {kind for kind in ("fmla", "sdot") if counts[kind] >= N_ACCUMULATORS}:
                kinds |= tile_kinds
                has_no_spills &= counts["stores"] == counts["vectors from the stack"] == 0
                summary = ", ".join(f"{count} {word}" for word, count in counts.items())
                print(f"{name}: a loop of {len(loop)} instructions: {summary}")
                if "--listing" in sys.argv:
                    print(*(f"    {text}" for text in loop), sep="\n")
    return has_no_spills and kinds == {"fmla", "sdot"}


def build_modules() -> Iterator[tuple[str, Path]]:
    for name in ("aarch64", "macos"):
        with zipfile.ZipFile(cross.build_wheel(name)) as wheel:
            yield f"Clang, {name}", Path(wheel.extract(MODULE, cross.WORK_DIRECTORY / name))
    # GCC is what cibuildwheel and most source installs use on Linux.
    gcc = ensure_debian_program(
        "aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"
    )
    output_directory = cross.WORK_DIRECTORY / "gcc"
    with cross.lock_source() as directory:
        run_command(
            *(
                sys.executable,
                "setup.py",
                "build_ext",
                "--force",
                "-b",
                output_directory,
                "-t",
                output_directory,
            ),
            cwd=directory,
            _PYTHON_HOST_PLATFORM="linux-aarch64",
            CC=gcc,
            LDSHARED=f"{gcc} -shared",
            CFLAGS=f"-I{cross.get_headers('aarch64')} -DNDEBUG -fwrapv",
        )
    yield "GCC, aarch64", output_directory / MODULE


if __name__ == "__main__":
    if failed := [name for name, module in build_modules() if not check_tiles(name, module)]:
        sys.exit(f"A tile is missing, or spills, with {' and '.join(failed)}.")
