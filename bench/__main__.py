"""Run benchmarks, store the results as JSON, and render the benchmark page from them."""

import argparse
import sys
import time
import traceback
import warnings
from pathlib import Path

from . import calibrate, features, fit, peers, quality, report, resources, storage
from .harness import Runner

ROOT = Path(__file__).parents[1]
SUITES = {
    module.__name__.rpartition(".")[2]: module.SUITE
    for module in (fit, quality, features, resources, calibrate)
}


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("suite", choices=[*SUITES, "all", "render"], help="'render' measures nothing")
    add("patterns", nargs="*", metavar="TABLE[/CASE]", help="CASE may be a prefix, such as 'sift'")
    add("--list", action="store_true", help="print the selected cases without running them")
    add("--slow", action="store_true", help="include the cases and peers that take minutes")
    add("--smoke", action="store_true", help="run every case on tiny generated inputs")
    add("--no-peers", action="store_true", help="compare only with scikit-learn, SciPy and NumPy")
    add("--output", type=Path, metavar="DIRECTORY", help="write the JSON, page and chart here"
        " (default: bench/results and docs; build/bench with --smoke or --no-peers)")  # fmt: skip
    add("--labeled-sets", type=Path, metavar="DIRECTORY", help="for quality's 'labeled-sets'")
    add("--records", type=Path, metavar="DIRECTORY", help="for quality's 'records'")
    add("--wheel", type=Path, metavar="FILE", help="for calibrate's 'wheel'")
    return parser


def main() -> int:
    parser = create_parser()
    args = parser.parse_intermixed_args()
    runner = Runner(args.smoke, not args.no_peers, args.labeled_sets, args.records, args.wheel)
    include_slow = args.slow or args.smoke
    output_directory = args.output
    if output_directory is None and (args.smoke or args.no_peers):
        output_directory = ROOT / "build/bench" / ("smoke" if args.smoke else "no-peers")
    results_directory = output_directory or ROOT / "bench/results"

    tables = [(s, table) for s in SUITES if args.suite in (s, "all") for table in SUITES[s]]
    for pattern in args.patterns:
        if not any(table.select_cases([pattern], include_slow) for _, table in tables):
            parser.error(f"{pattern!r} matches no case of {args.suite!r}; see --list --slow")
    jobs = []
    for suite, table in tables:
        cases = table.select_cases(args.patterns, include_slow)
        option = table.required_option
        if cases and option and not args.list and getattr(runner, option) is None:
            print(f"Skipping {table.name}: it needs --{option.replace('_', '-')}")
        else:
            jobs += [(suite, table, name, case) for name, case in cases.items()]
    if args.list:
        print("\n".join(f"{suite} {table.name}/{name}" for suite, table, name, _ in jobs))
        return 0

    warnings.simplefilter("ignore")
    if jobs and runner.use_peers:
        peers.import_optional_peers()
    environment = storage.describe_environment(runner.use_peers and bool(jobs))
    print(environment)
    failures = []
    for suite, table, name, case in jobs:
        start = time.perf_counter()
        try:
            row = table.run_case(runner, case, include_slow)
        except Exception:  # one failed case must not discard the rest of a long run
            traceback.print_exc()
            failures.append(f"{table.name}/{name}")
            continue
        storage.save_row(results_directory / f"{suite}.json", table.name, name, row, environment)
        elapsed = time.perf_counter() - start
        print(f"{table.name}/{name} [{elapsed:.1f} s]", report.format_row(table, row), flush=True)

    results = {suite: storage.load_results(results_directory / f"{suite}.json") for suite in SUITES}
    if not any(result["tables"] for result in results.values()):
        parser.error(f"no results to render in {results_directory}")
    print("Wrote", report.write_page(SUITES, results, output_directory or ROOT / "docs"))
    if failures:
        print("Failed:", *failures, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
