"""Print Markdown tables of measurements, and save them under benchmarks/results."""

import argparse
import importlib
import sys

from benchmarks.table import run

SUITES = ("race", "partial", "calls", "scale", "startup")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="by default, all of them")
    parser.add_argument("names", nargs="*", help="run only these rows, and save nothing")
    asked = parser.parse_args()
    passed = True
    for title in [asked.suite] if asked.suite else SUITES:
        suite = importlib.import_module(f"benchmarks.suites.{title}").SUITE
        if unknown := [name for name in asked.names if name not in suite.cases]:
            parser.error(f"{title} has no row {unknown[0]!r}. It has {', '.join(suite.cases)}.")
        passed &= run(title, suite, asked.names)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
