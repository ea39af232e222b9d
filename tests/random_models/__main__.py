"""Run many random models: `python -m tests.random_models COUNT [--first SEED]`."""

import argparse
import sys
import time

from tests.random_models.trial import BAD, GOOD, trial


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.random_models", description=__doc__)
    parser.add_argument("count", type=int, help="the number of models")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args = parser.parse_args(argv)

    seeds, start = {outcome: [] for outcome in GOOD + BAD}, time.process_time()
    for seed in range(args.first, args.first + args.count):
        result = trial(seed)
        seeds[result.outcome].append(seed)
        if result.outcome in BAD:
            print(result, flush=True)
    print(f"{args.count} models in {time.process_time() - start:.1f} s of processor time")
    for outcome, found in seeds.items():
        print(f"{outcome:<11}{len(found):>6}", *(found if outcome in BAD else ()))
    return int(any(seeds[outcome] for outcome in BAD))


if __name__ == "__main__":
    sys.exit(main())
