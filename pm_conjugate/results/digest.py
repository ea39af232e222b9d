"""A digest of observations that is the same in any order or split, to compare two fits' data."""

from collections.abc import Iterable

import numpy as np

from pm_conjugate.graph.factor import Factor

type Digest = tuple[int, int]  # how many numbers, and the sum of their hashes


def digest_of(factor: Factor) -> Digest:
    """Counts differ from the same real numbers, since a mass is no density."""
    bits = (np.ravel(factor.value) + 0.0).view(np.uint64)
    bits += np.uint64(1 + factor.discrete)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's mixing
        bits ^= bits >> np.uint64(31)
        bits *= np.uint64(multiplier)
    return bits.size, int((bits ^ (bits >> np.uint64(31))).sum())


def digest_sum(digests: Iterable[Digest]) -> Digest:
    counts, hashes = zip((0, 0), *digests)
    return sum(counts), sum(hashes) % 2**64
