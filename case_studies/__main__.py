"""Run the named case studies, or all of them."""

import argparse
import logging
from importlib import import_module

import matplotlib

from case_studies.study import NAMES, Study


def main() -> None:
    parser = argparse.ArgumentParser("python -m case_studies", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(NAMES))
    parser.add_argument("--alone", action="store_true", help="leave out NUTS and SMC")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"there is no study {unknown[0]!r}; choose from {', '.join(NAMES)}")
    matplotlib.use("agg")
    logging.getLogger("pymc").setLevel(logging.WARNING)
    for name in arguments.names or NAMES:
        module = import_module(f"case_studies.{name}")
        print(f"\n{f' {name} ':=^88}\n{module.__doc__}")
        module.run(Study(name, peers=not arguments.alone))


if __name__ == "__main__":
    main()
