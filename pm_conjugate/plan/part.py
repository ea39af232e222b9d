"""An independent part of a model, with its blocks integrated out."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from pm_conjugate.blocks.base import Block, Summary
from pm_conjugate.blocks.pair import IMPROPER
from pm_conjugate.expr import Array, Value, add_all, known, total
from pm_conjugate.graph.factor import Factor
from pm_conjugate.links.affine import Atoms, atoms_in, polynomial_of
from pm_conjugate.links.response import response_of
from pm_conjugate.plan.structure import Cluster, independent_elements
from pm_conjugate.terms.generalised import generalised_log_density

_MEANS = {
    "Bernoulli": "p",
    "Binomial": "p",
    "Poisson": "mu",
    "NegativeBinomial": "p",
    "Normal": "mu",
    "Gamma": "beta",
}


def log_density_of(factor: Factor) -> Value:
    """The whole log density of a factor that no block has."""
    found = generalised_log_density(factor)
    with np.errstate(all="ignore"):
        return total(factor.log_density) if found is None else found


class Part:
    def __init__(self, cluster: Cluster, blocks: Sequence[Block]) -> None:
        self.cluster, self.blocks = cluster, list(blocks)
        self.block_of = {factor.name: block for block in blocks for factor in block.factors}
        self.integrated = {name: block for block in blocks for name in block.names}
        self.remaining = [u for name, u in cluster.unknowns.items() if name not in self.integrated]
        self.loose = [factor for factor in cluster.factors if factor.name not in self.block_of]

    def with_summaries(self, summaries: Mapping[str, Summary]) -> "Part":
        """The same part, with other observations in some of its blocks' factors."""
        own = [
            {f.name: summaries[f.name] for f in b.factors if f.name in summaries}
            for b in self.blocks
        ]
        return Part(
            self.cluster, [b.with_summaries(s) if s else b for b, s in zip(self.blocks, own)]
        )

    @cached_property
    def log_density(self) -> Value:
        """Of the remaining unknowns and the data."""
        with np.errstate(all="ignore"):
            marginals = [block.log_marginal for block in self.blocks]
        return add_all([*marginals, *map(log_density_of, self.loose)])

    @cached_property
    def scalars(self) -> int:
        return sum(unknown.scalars for unknown in self.remaining)

    @property
    def removed(self) -> int:
        return sum(block.size for block in self.blocks)

    @cached_property
    def cliques(self) -> list[Array]:
        """Sets of the remaining scalars that are independent of each other."""
        separable = all(
            u.size > 1 and u.range and known(*u.range) and not u.discrete for u in self.remaining
        )
        if self.scalars > 1 and separable:
            return independent_elements(self.cluster, self.remaining)
        return [np.arange(self.scalars)]

    @property
    def improper(self) -> list[str]:
        """The variables whose priors are not normalised."""
        unknowns = self.cluster.unknowns.items()
        return [name for name, unknown in unknowns if unknown.prior.kind in IMPROPER]

    @property
    def flattened(self) -> set[str]:
        """The Uniform variables that are taken for flat."""
        return {unknown.name for block in self.blocks for unknown in block.flattened}

    @cached_property
    def is_generalised_linear(self) -> bool:
        """Whether each likelihood outside the blocks has a mean that is a response to a sum."""
        likelihoods = [factor for factor in self.loose if factor.role == "likelihood"]
        return bool(likelihoods) and all(map(_is_generalised_linear, likelihoods))

    @property
    def has_one_mode(self) -> bool:
        """Whether the log density is concave: these responses and priors make it so."""
        gaussian = all(u.prior.kind in ("Normal", "Flat") and not u.parents for u in self.remaining)
        others = [factor for factor in self.cluster.factors if factor.role != "prior"]
        return gaussian and all(
            f.kind in ("Bernoulli", "Binomial", "Poisson") and _is_generalised_linear(f, 1)
            for f in others
        )


def _is_generalised_linear(factor: Factor, degree: int = 2) -> bool:
    if factor.kind not in _MEANS:
        return False
    if factor.kind in ("NegativeBinomial", "Gamma"):  # their means lie inside other parameters
        return True
    atoms, predictor = Atoms(), response_of(factor.params[_MEANS[factor.kind]]).predictor
    polynomial = polynomial_of(predictor, atoms)
    plain = all(not atoms.nodes[position].args for position in atoms_in(polynomial, atoms))
    return plain and all(products.ids.shape[-1] <= degree for products in polynomial)
