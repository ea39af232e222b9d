"""Nothing remains: the blocks' conditionals are the posterior."""

import numpy as np

from pm_conjugate.engines.conditionals import draw_blocks
from pm_conjugate.engines.fit import NO_NODES, Drawn, Fit, Nodes, Request
from pm_conjugate.expr import Values
from pm_conjugate.plan.part import Part


class ExactFit(Fit):
    method = "exact"

    def __init__(self, part: Part) -> None:
        self.part, self.log_evidence = part, float(part.log_density)

    def nodes(self, elements: int = 1) -> Nodes:
        return NO_NODES

    def typical(self, rng: np.random.Generator) -> Values:
        return {}

    def sample(self, request: Request) -> Drawn:
        return Drawn(draw_blocks(self.part, {}, request), {})
