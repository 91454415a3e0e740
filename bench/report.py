"""Render benchmarks.md and speed.svg from the stored results."""

from collections.abc import Callable, Mapping
from pathlib import Path
from string import Template
from typing import Any

from .harness import Row, Suite, Table

PAGE_TEMPLATE = Path(__file__).with_name("page.md")
EFFORTS = ("low", "medium", "high")
MAX_CHART_PANELS = 6


def format_seconds(seconds: float) -> str:
    if seconds < 0.0009995:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def format_ratio(ratio: float) -> str:
    decimals = 4 if ratio < 0.05 else 2 if ratio < 3 else 1 if ratio < 30 else 0
    return f"{ratio:.{decimals}f}\N{MULTIPLICATION SIGN}"


FORMATS: dict[str, Callable[[Any], str]] = {
    "seconds": format_seconds,
    "ratio": format_ratio,
    "change": "{:+.2%}".format,
    "fraction": "{:.1%}".format,
    "count": "{:,}".format,
    "bytes": lambda size: f"{size / 1e6:,.0f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB",
    "values": lambda values: ", ".join(f"{value:.3f}" for value in values),
    "text": str,
}


def format_row(table: Table, row: Row) -> dict[str, str]:
    """Format each cell's quantities, with its time and inertia relative to the baseline column."""
    baseline, cells = row.get(table.baseline, {}), {}
    for column, cell in row.items():
        relative = {}
        if column != table.baseline and "seconds" in cell and "seconds" in baseline:
            relative["ratio"] = cell["seconds"] / baseline["seconds"]
        if column != table.baseline and "inertia" in cell and baseline.get("inertia"):
            relative["change"] = cell["inertia"] / baseline["inertia"] - 1
        quantities = cell | relative
        cells[column] = ", ".join(FORMATS[q](quantities[q]) for q in FORMATS if q in quantities)
    return cells


def render_table(rows: list[dict[str, str]]) -> str:
    """Return a Markdown table with every column that occurs in `rows`."""
    columns = list(dict.fromkeys(c for row in sorted(rows, key=len, reverse=True) for c in row))
    body = ([row.get(column, "") for column in columns] for row in rows)
    lines = [columns, ["---"] * len(columns), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_case(case: tuple) -> str:
    return ", ".join(map(str, case))


def draw_chart(table: Table, rows: Mapping[str, Row], path: Path) -> None:
    """Plot inertia against time, with a panel for each of the first cases in `rows`."""
    from matplotlib import figure, rc_context, ticker

    chart = figure.Figure(figsize=(9, 5.8), layout="constrained")
    columns = list(dict.fromkeys(c for row in rows.values() for c in row if c not in EFFORTS))
    lines = {}
    for index, (label, row) in enumerate(list(rows.items())[:MAX_CHART_PANELS]):
        axes = chart.add_subplot(2, MAX_CHART_PANELS // 2, index + 1)
        baseline = row[table.baseline]["inertia"]
        points = {c: (v["seconds"], 100 * (v["inertia"] / baseline - 1)) for c, v in row.items()}
        efforts = {effort: points.pop(effort) for effort in EFFORTS if effort in points}
        (lines["kmfast"],) = axes.plot(*zip(*efforts.values(), strict=True), "o-", color="C0")
        for effort, point in efforts.items():
            axes.annotate(effort, point, (3, 7), textcoords="offset points", color="C0", size=8)
        for column, point in points.items():
            style = columns.index(column)
            (lines[column],) = axes.plot(*point, "sDv^<>PX"[style], color=f"C{style + 1}")
        axes.set(xscale="log", title=", k = ".join(label.rsplit(", ", 1)))
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(0.12)
    chart.legend(lines.values(), lines, loc="outside upper center", ncols=3, frameon=False)
    chart.supxlabel("seconds per fit", size=10)
    chart.supylabel(f'inertia, % above effort="{table.baseline}"', size=10)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kmfast"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None})


def format_environment(key: str, environment: dict[str, Any]) -> dict[str, str]:
    return {
        "Run": key,
        "Date": environment["date"],
        "CPU": environment["cpu"],
        "Threads": str(environment["thread_count"]),
        "Build": f"`{environment['build']}`",
        "BLAS (kernels)": ", ".join(environment["blas"]),
        "Versions": ", ".join(map(" ".join, environment["versions"].items())),
    }


def write_page(suites: Mapping[str, Suite], results: Mapping[str, Any], directory: Path) -> Path:
    """Write the page and its chart to `directory`. Tables without results are left out."""
    environments = {k: v for result in results.values() for k, v in result["environments"].items()}
    sections = []
    for suite, tables in suites.items():
        for table in tables:
            stored = results[suite]["tables"].get(table.name, {})
            entries = {
                format_case(case): stored[name]
                for name, case in table.cases_by_name.items()
                if name in stored
            }
            if not entries:
                continue
            sections.append(f"## {table.title}")
            if table.name == "efforts":
                columns = {label: entry["columns"] for label, entry in entries.items()}
                draw_chart(table, columns, directory / "speed.svg")
                sections.append("![Inertia against time](speed.svg)")
            rows = [
                {table.case_header: label}
                | format_row(table, entry["columns"])
                | ({"Run": entry["environment"]} if len(environments) > 1 else {})
                for label, entry in entries.items()
            ]
            command = f"`python -m bench {suite} {table.name}`"
            sections += [f"{command}. {table.description}", render_table(rows)]
    page = Template(PAGE_TEMPLATE.read_text("utf-8")).substitute(
        environments=render_table([format_environment(*item) for item in environments.items()]),
        tables="\n\n".join(sections),
    )
    path = directory / "benchmarks.md"
    path.write_text(page, "utf-8")
    return path
