"""Included files share one namespace, so the compiler cannot check their declared dependencies."""

import re
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[2] / "kmfast/_kernels"
DEFINITION = re.compile(
    r"^(?:cp?def (?:class|struct|union|enum)|ctypedef(?: fused)?|def|cp?def) "
    r"(?:[\w*]+ )*?\(?\*?(\w+)(?=[(:)]| =|$)"
    r"|^    (?:const \w+ )?([A-Z][A-Z_0-9]+)\b(?= =| \"|  #|$)",
    re.MULTILINE,
)


def find_dependencies():
    """Return, for each file, the minimal set of headers and the included files that it uses."""
    paths = sorted(KERNELS.glob("*/**/*.px[id]"))
    code = {p: re.sub(r'(?s)""".*?"""| *#[^\n]*', "", p.read_text()) for p in paths}
    defined = {p: {"".join(m) for m in DEFINITION.findall(code[p])} - {"enum"} for p in paths}
    used = {}
    for path in paths:
        local = re.findall(r"^ +c?p?def (?:[\w*]+ )*(\w+)\(", code[path], re.MULTILINE)
        words = set(re.findall(r"(?<![\w.])\w+", code[path])) - defined[path] - set(local)
        visible = [p for p in paths if get_directory(p) in ("common", get_directory(path))]
        visible = [p for p in visible if path.suffix == ".pxi" or p.suffix == ".pxd"]
        used[path] = {p for p in visible if defined[p] & words} | {KERNELS / "common/base.pxd"}
        used[path].discard(path)

    def get_imported_headers(header):
        return used[header].union(*map(get_imported_headers, used[header]))

    dependencies = {}
    for path in paths:
        headers = {p for p in used[path] if p.suffix == ".pxd"}
        names = [
            f"{get_directory(p)}.{p.stem}"
            for p in headers.difference(*map(get_imported_headers, headers))
        ]
        includes = [
            p.stem if get_directory(p) == get_directory(path) else f"common/{p.stem}"
            for p in used[path] - headers
        ]
        dependencies[path] = sorted(names), sorted(includes)
    return dependencies


def get_directory(path):
    return path.relative_to(KERNELS).parts[0]


@pytest.mark.skipif(not KERNELS.exists(), reason="needs the source")
def test_declared_dependencies_match_usage():
    for path, (headers, includes) in find_dependencies().items():
        text = path.read_text()
        assert re.findall(r"from (\w+\.\w+) cimport \*", text) == headers, path
        assert " ".join(re.findall(r"# uses: (.*)", text)).split() == includes, path
