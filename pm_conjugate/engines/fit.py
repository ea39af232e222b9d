"""What an engine makes of a part."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pm_conjugate.expr import Array, Values
from pm_conjugate.plan.part import Part


class Nodes(NamedTuple):
    """Values of the remaining unknowns, and weights with which to average over them.

    With several independent cliques, each node varies one, and the weights of each sum to 1.
    """

    values: Values
    log_weights: Array
    clique: Array

    @property
    def weights(self) -> Array:
        return np.asarray(np.exp(self.log_weights))


NO_NODES = Nodes({}, np.zeros(1), np.zeros(1, int))


@dataclass(frozen=True)
class Request:
    """What the user asked of a sampler."""

    draws: int
    chains: int
    rng: np.random.Generator
    tune: int | None = None
    initvals: list[dict[str, Any]] = field(default_factory=list)  # for each chain, or none
    wanted: frozenset[str] | None = None  # the unknowns that must be drawn, if not all
    cores: int | None = None

    @property
    def size(self) -> int:
        return self.draws * self.chains


class Drawn(NamedTuple):
    """Draws of a part's unknowns, one chain after another, and statistics of each draw."""

    values: Values
    stats: Values


class Fit:
    method: str
    part: Part
    log_evidence: float  # up to the constants of any improper priors
    error: float = 0.0  # a bound on that of the log evidence, and on the total variation

    def nodes(self, elements: int = 1) -> Nodes:
        """`elements` is how many functions will be averaged, in case fewer nodes can serve many."""
        raise NotImplementedError

    def every_node(self) -> Nodes:
        """Also those of next to no weight, which may matter once some data are left out."""
        return self.nodes()

    def typical(self, rng: np.random.Generator) -> Values:
        """One random value of the remaining unknowns, from where the posterior has mass."""
        raise NotImplementedError

    def ruled_out(self, rng: np.random.Generator) -> Values | None:
        """One random value of the remaining unknowns that was tried and got no density, if any."""
        return None

    def sample(self, request: Request) -> Drawn:
        raise NotImplementedError
