"""Many scalars remain: a smaller PyMC model for NUTS, and exact conditionals for the rest."""

from dataclasses import dataclass

import numpy as np
import pymc as pm

from pm_conjugate.blocks.base import Block
from pm_conjugate.engines.childless import with_childless
from pm_conjugate.engines.conditionals import draw_blocks
from pm_conjugate.engines.fit import Request
from pm_conjugate.engines.guard import check_identity
from pm_conjugate.engines.search import nowhere_finite, scattered_points
from pm_conjugate.engines.space import Space
from pm_conjugate.engines.target import Target
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Values, add_all
from pm_conjugate.plan.layout import Layout, lay_out
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.policy import pays_under_nuts


@dataclass(frozen=True)
class Collapse:
    layout: Layout
    parts: list[Part]

    def check(self, rng: np.random.Generator) -> None:
        for part in (part for part in self.parts if part.blocks):
            values: Values = {}
            if part.remaining:
                space = Space(part.remaining)
                points = scattered_points(part.cluster, space, 8)
                heights = Target(part, space)(points)
                if not np.isfinite(heights.max()):
                    raise nowhere_finite(part)
                values = space.constrain(points[[np.argmax(heights)]])[0]
            check_identity(self.layout.graph, part, values, rng)

    def model(self) -> pm.Model:
        from pm_conjugate.graph.export import smaller_model

        kept = {factor.name for part in self.parts for factor in part.loose}
        marginal = add_all(block.log_marginal for part in self.parts for block in part.blocks)
        return smaller_model(self.layout.graph, kept, marginal)

    def completed(self, values: Values, request: Request) -> Values:
        """Draws of the smaller model, each with one of the removed unknowns."""
        drawn = dict(values)
        for part in self.parts:
            drawn |= draw_blocks(part, values, request)
        return with_childless(self.layout, drawn, request.size, request.rng)


def _is_removable(block: Block) -> bool:
    """A block that holds the prior of a variable outside it would leave that one with none."""
    priors = [factor for factor in block.factors if factor.role == "prior"]
    return len(priors) == len(block.unknowns) > 0


def collapse_of(layout: Layout, choosy: bool, rng: np.random.Generator) -> Collapse:
    """Integrate out every block, or if `choosy`, those that pay."""
    # Nothing will check afterwards whether a bounded prior could be taken for flat.
    if flattened := layout.flattened:
        return collapse_of(lay_out(layout.graph, layout.respected | flattened), choosy, rng)
    removable = [
        (part, block) for part in layout.parts for block in part.blocks if _is_removable(block)
    ]
    if choosy and not removable:
        raise DeclinedError("nothing in it can be integrated out")
    chosen = {block for part, block in removable if not choosy or pays_under_nuts(part, block)}
    if choosy and not any(part.remaining for part, block in removable if block in chosen):
        removed, scalars = sum(b.size for _, b in removable), sum(p.scalars for p in layout.parts)
        raise DeclinedError(
            f"integrating out {removed:,} scalars, to leave {scalars:,}, would not make NUTS faster"
        )
    collapse = Collapse(
        layout, [Part(p.cluster, [b for b in p.blocks if b in chosen]) for p in layout.parts]
    )
    collapse.check(rng)
    return collapse
