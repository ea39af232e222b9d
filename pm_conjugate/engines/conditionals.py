"""Drawing a part's blocks from their conditionals, in pieces on all cores if they are large."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.engines.fit import Request
from pm_conjugate.expr import Values
from pm_conjugate.plan.part import Part
from pm_conjugate.progress import tracked

_PIECE = 2**19  # numbers drawn at a time
_LEAST_DRAWS = 16  # in a piece, so that its overhead is shared
_MOST_THREADS = 8


def draw_blocks(part: Part, values: Values, request: Request) -> Values:
    """The wanted unknowns of the blocks: one draw for each of `values`, or all for none."""
    drawn: Values = {}
    for block in part.blocks:
        names = [name for name in block.names if request.wanted is None or name in request.wanted]
        if names and block.size * request.size > 2 * _PIECE:
            drawn |= _in_pieces(block, names, values, request)
        elif names:
            with np.errstate(all="ignore"):
                drawn |= block.draw(values, request.size, request.rng)
    return drawn


def _in_pieces(block: Block, names: list[str], values: Values, request: Request) -> Values:
    """Each piece has a stream of its own, so the draws do not depend on the number of threads."""
    size, step = request.size, max(_LEAST_DRAWS, _PIECE // block.size)
    shapes = {unknown.name: unknown.node.shape for unknown in block.unknowns}
    drawn = {name: np.empty((size, *shapes[name])) for name in names}
    entropy = request.rng.integers(2**63, size=2).tolist()

    def fill(start: int) -> None:
        rows, rng = (
            slice(start, start + step),
            np.random.Generator(np.random.SFC64([*entropy, start])),
        )
        with np.errstate(all="ignore"):
            piece = block.draw(
                {k: v[rows] for k, v in values.items()}, min(step, size - start), rng
            )
        for name in names:
            drawn[name][rows] = piece[name]

    # A dense factorisation already has threads of its own, inside LAPACK.
    threads = 1 if block.is_dense else min(request.cores or os.cpu_count() or 1, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    try:
        jobs = [pool.submit(fill, start) for start in range(0, size, step)]
        for job in tracked(jobs, f"Drawing {names[0]}"):
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return drawn
