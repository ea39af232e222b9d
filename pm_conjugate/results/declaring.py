"""An exact posterior, declared as the prior of ordinary variables in another model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy

from pm_conjugate.blocks.linear.model import LinearBlock
from pm_conjugate.blocks.nested import NestedBlock
from pm_conjugate.blocks.pair import PairBlock
from pm_conjugate.errors import DeclinedError, NotConjugateError
from pm_conjugate.expr import Array
from pm_conjugate.graph.export import declare_again
from pm_conjugate.graph.model import Graph, Unknown
from pm_conjugate.inverse_wishart import InverseWishart
from pm_conjugate.results.solution import Solved


class _Declarer:
    def __init__(self, graph: Graph, model: Any) -> None:
        self.graph, self.model = graph, model
        self.variables: dict[str, Any] = {}

    def _placed(self, unknown: Unknown) -> dict[str, Any]:
        dims = self.graph.dims.get(unknown.name)
        if not dims or None in dims:
            return {"shape": unknown.node.shape}
        for dim, length in zip(dims, unknown.node.shape):
            if dim not in self.model.coords:
                self.model.add_coord(dim, self.graph.coords[dim], length=length)
            if (
                self.graph.coords[dim] is not None
                and self.model.coords[dim] != self.graph.coords[dim]
            ):
                raise ValueError(
                    f"{unknown.name}: the dim {dim!r} has other labels in the enclosing model."
                )
        return {"dims": tuple(dims)}

    def free(self, unknown: Unknown, distribution: Any, **params: Any) -> Any:
        self.variables[unknown.name] = distribution(unknown.name, **params, **self._placed(unknown))
        return self.variables[unknown.name]

    def childless(self, unknown: Unknown) -> None:
        dims = self._placed(unknown).get("dims")
        self.variables[unknown.name] = declare_again(
            self.graph, unknown.name, self.variables, self.model, dims
        )

    def pairs(self, block: PairBlock) -> None:
        for unknown in block.unknowns:
            law = block.marginal(unknown.name, {})
            # As tensors, since PyMC would round a Wishart's literal degrees of freedom.
            params = {key: pt.as_tensor(value[0]) for key, value in law.params.items()}
            self.free(
                unknown,
                InverseWishart if law.family == "InverseWishart" else getattr(pm, law.family),
                **params,
            )

    def gaussians(self, block: LinearBlock) -> None:
        """Each latent given those before it, from the Cholesky factor of their covariance."""
        mean, root = block.joint()
        scale = _Scale(block, self.variables) if isinstance(block, NestedBlock) else None
        gaps: list[Any] = []
        for position, unknown in enumerate(block.latents):
            own = np.flatnonzero(block.coordinates.owner == position)
            before, centre = slice(own[0]), pt.as_tensor(mean[own])
            if root.ndim == 2 and np.any(root[own, before]):
                slopes = scipy.linalg.solve_triangular(
                    root[before, before], root[own, before].T, trans="T", lower=True
                ).T
                centre = centre + slopes @ pt.concatenate(gaps)
            spread = root[own] if root.ndim == 1 else root[np.ix_(own, own)]
            if spread.ndim == 2 and not np.any(np.tril(spread, -1)):
                spread = spread.diagonal()
            if scale and scale.block.is_matrix:
                value = self._rows(unknown, centre, spread, scale.covariance(own))
            else:
                value = self._vector(
                    block, unknown, own, centre[:, 0], spread, scale.sd(own) if scale else None
                )
            gaps.append(value.reshape(mean[own].shape) - mean[own])

    def _vector(
        self, block: LinearBlock, unknown: Unknown, own: Array, centre: Any, spread: Array, sd: Any
    ) -> Any:
        shape, whole = unknown.node.shape, len(own) == unknown.size
        scaled = spread if sd is None else spread * (sd if spread.ndim == 1 else sd[:, None])
        if whole and spread.ndim == 1:
            return self.free(
                unknown, pm.Normal, mu=centre.reshape(shape), sigma=scaled.reshape(shape)
            )
        if whole and len(shape) == 1:
            return self.free(unknown, pm.MvNormal, mu=centre, chol=scaled)
        name = f"{unknown.name}_joint"
        joint = (
            pm.Normal(name, centre, scaled)
            if spread.ndim == 1
            else pm.MvNormal(name, centre, chol=scaled)
        )
        elements, basis = joint, block.coordinates.basis
        if not whole and basis is not None:
            elements = basis[block.span(unknown.name)[1]][:, own].toarray() @ joint
        dims = self._placed(unknown).get("dims")
        self.variables[unknown.name] = pm.Deterministic(
            unknown.name, elements.reshape(shape), dims=dims
        )
        return joint

    def _rows(self, unknown: Unknown, centre: Any, spread: Array, cov: Any) -> Any:
        shape = unknown.node.shape
        if spread.ndim == 1:
            cov = cov if cov.ndim == 2 else cov.reshape((*shape, shape[-1]))
            return self.free(
                unknown,
                pm.MvNormal,
                mu=centre.reshape(shape),
                cov=np.square(spread).reshape(*shape[:-1], 1, 1) * cov,
            )
        if cov.ndim > 2 or len(shape) != 2:
            raise DeclinedError(
                f"PyMC has no distribution for {unknown.name}, a batch of correlated matrices"
            )
        return self.free(unknown, pm.MatrixNormal, mu=centre, rowchol=spread, colcov=cov)


class _Scale:
    """The declared scale of a nested block, for any of its latents."""

    def __init__(self, block: NestedBlock, variables: dict[str, Any]) -> None:
        self.block, self.declared = block, [variables[name] for name in block.outer.names]

    def sd(self, own: Array) -> Any:
        flat = pt.concatenate([scale.ravel() for scale in self.declared])
        return flat[self.block.element_of[own]] ** (-self.block.power / 2)

    def covariance(self, own: Array) -> Any:
        (matrix,) = self.declared
        if matrix.ndim > 2:
            matrix = matrix.reshape((-1, *self.block.outer.event))[self.block.element_of[own]]
        return matrix if self.block.power == -1 else pt.linalg.inv(matrix)


def as_prior(solved: Solved, model: Any) -> dict[str, Any]:
    if remaining := [unknown.name for fit in solved.fits for unknown in fit.part.remaining]:
        raise NotConjugateError(
            f"The posterior of {remaining[0]} has no named family, so it cannot be declared. Use "
            "post.update, or put the old observations into the new model."
        )
    with pm.modelcontext(model) as enclosing:
        if taken := [
            name
            for name in solved.fit_of
            if name in solved.graph.unknowns and enclosing.name_for(name) in enclosing.named_vars
        ]:
            raise ValueError(
                f"{taken[0]}: the enclosing model already has a variable of that name."
            )
        declarer = _Declarer(solved.graph, enclosing)
        try:
            for block in (
                block for fit in solved.fits for block in fit.part.blocks if block.unknowns
            ):
                if isinstance(block, PairBlock | NestedBlock):
                    declarer.pairs(block if isinstance(block, PairBlock) else block.scale)
                if isinstance(block, LinearBlock):
                    declarer.gaussians(block)
            for unknown in solved.attempt.layout.childless:
                if not unknown.name.endswith("_unobserved"):  # which belongs to the old rows
                    declarer.childless(unknown)
        except DeclinedError as refusal:
            raise NotConjugateError(f"The posterior cannot be declared: {refusal}.") from None
    return {
        name: declarer.variables[name]
        for name in solved.graph.unknowns
        if name in declarer.variables
    }
