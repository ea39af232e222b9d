"""The inverse Wishart distribution, which PyMC lacks."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import CholeskyCovTransform, _default_transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param


class InverseWishartRV(SymbolicRandomVariable):
    name = "inverse_wishart"
    extended_signature = "[rng],[size],(),(p,p)->[rng],(p,p)"
    _print_name = ("InverseWishart", "\\operatorname{InverseWishart}")

    @classmethod
    def rv_op(cls, nu: Any, scale_chol: Any, *, size: Any = None, rng: Any = None) -> Any:
        nu, scale_chol = pt.as_tensor(nu), pt.as_tensor(scale_chol)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        # If W is Wishart(nu, I), then L W⁻¹ Lᵀ is InverseWishart(nu, L Lᵀ).
        identity = pt.zeros_like(scale_chol, dtype="float64") + pt.eye(scale_chol.shape[-1])
        next_rng, standard = pm.Wishart.rv_op(nu, identity, size=size, rng=rng).owner.outputs
        root = scale_chol @ pt.linalg.inv(pt.linalg.cholesky(standard)).mT
        inputs = [rng, size, nu, scale_chol]
        return cls(inputs=inputs, outputs=[next_rng, root @ root.mT])(*inputs)


class InverseWishart(Continuous):
    """The distribution of a covariance matrix whose inverse is `Wishart(nu, V⁻¹)`.

    Its density is |V|^(ν/2) |X|^(−(ν + p + 1)/2) exp(−tr(V X⁻¹)/2) / (2^(νp/2) Γₚ(ν/2)), and its
    mean V / (ν − p − 1).

    Parameters
    ----------
    nu : float
        Degrees of freedom, above p − 1.
    V : array of shape (..., p, p)
        The scale matrix.
    scale_chol : array of shape (..., p, p)
        Its lower Cholesky factor, in the place of `V`.

    Examples
    --------
    >>> import numpy as np
    >>> with pm.Model() as model:
    ...     cov = InverseWishart("cov", nu=5, V=np.eye(2))
    >>> model.free_RVs
    [cov]
    """

    rv_type = InverseWishartRV
    rv_op = InverseWishartRV.rv_op

    @classmethod
    def dist(cls, nu: Any, V: Any = None, *, scale_chol: Any = None, **kwargs: Any) -> Any:
        if (V is None) == (scale_chol is None):
            raise ValueError("InverseWishart needs either V or scale_chol.")
        matrix = pt.as_tensor(scale_chol if V is None else V).astype("float64")
        if matrix.ndim < 2:
            raise ValueError(f"InverseWishart needs a scale matrix, but found {matrix.ndim} axes.")
        root = matrix if V is None else pt.linalg.cholesky(matrix)
        return super().dist([pt.as_tensor(nu).astype("float64"), root], **kwargs)

    def support_point(rv: Any, size: Any, nu: Any, scale_chol: Any) -> Any:
        p = scale_chol.shape[-1]
        mode = scale_chol @ scale_chol.mT / (nu + p + 1)[..., None, None]
        return mode if rv_size_is_none(size) else pt.full(pt.concatenate([size, [p, p]]), mode)

    def logp(value: Any, nu: Any, scale_chol: Any) -> Any:
        p, root = value.shape[-1], pt.linalg.cholesky(value)
        log_det, scale_log_det = (
            2 * pt.log(pt.diagonal(m, 0, -2, -1)).sum(axis=-1) for m in (root, scale_chol)
        )
        trace = pt.square(pt.linalg.solve_triangular(root, scale_chol, lower=True, b_ndim=2)).sum(
            axis=(-2, -1)
        )
        doubled = nu * (scale_log_det - p * pt.log(2.0)) - (nu + p + 1) * log_det - trace
        halves = nu[..., None] / 2 - pt.arange(p) / 2
        density = doubled / 2 - pt.gammaln(halves).sum(axis=-1) - p * (p - 1) / 4 * pt.log(pt.pi)
        return check_parameters(
            pt.switch(pt.isnan(log_det), -pt.inf, density), nu > p - 1, msg="nu > p - 1"
        )


@_default_transform.register(InverseWishartRV)
def _cholesky_transform(op: InverseWishartRV, rv: Any) -> CholeskyCovTransform:
    return CholeskyCovTransform(n=rv.owner.inputs[3].shape[-1])
