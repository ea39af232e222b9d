"""The posterior by brute force: least squares for Gaussian latents, and a grid for the rest.

The grid is the trapezoid rule in t, where a coordinate is centre + scale · sinh(t). It converges
geometrically, so the change from dropping every other point overstates its error.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

# By the number of continuous coordinates on the grid. The oracle's error is below half of this.
TOLERANCE = {0: 1e-8, 1: 1e-5, 2: 1e-3, 3: 1e-2}
_POINTS = {0: [1], 1: [257, 1025, 32769], 2: [49, 97, 193, 385], 3: [25, 37, 55, 81]}
_PILOT_POINTS = {0: 1, 1: 65, 2: 21, 3: 13}
_REACH = 30  # beyond it a probability rounds to one
_CUTS = np.array([-0.7, 0.7])  # where cdfs are taken, in sds from the mean


class OracleError(Exception):
    """The fault lies with the test, and says nothing of the package."""


@dataclass
class Truth:
    """Of all elements of all variables in turn. `cuts` and `cdf` have two rows, NaN if unknown."""

    log_evidence: float
    mean: np.ndarray
    cov: np.ndarray
    cuts: np.ndarray
    cdf: np.ndarray
    tolerance: float = 0.0
    point: dict | None = None  # a typical value of each variable

    @property
    def sd(self):
        return np.sqrt(np.diag(self.cov))


@dataclass
class _Axis:
    levels: np.ndarray | None
    centre: float = 0.0
    scale: float = 1.0
    ends: tuple = (-8.0, 8.0)

    def rule(self, count):
        """Nodes and the logs of their weights."""
        if self.levels is not None:
            return self.levels, np.zeros(len(self.levels))
        t = np.linspace(*np.arcsinh((np.array(self.ends) - self.centre) / self.scale), count)
        return self.centre + self.scale * np.sinh(t), np.log(
            self.scale * np.cosh(t) * (t[1] - t[0])
        )

    def focus(self, nodes, mass, negligible):
        """Move onto a marginal distribution, keeping all but its negligible tails."""
        self.centre = mass @ nodes
        sd = np.sqrt(mass @ (nodes - self.centre) ** 2)
        self.scale = max(2 * sd, self.scale / 4)
        width = nodes[-1] - nodes[0]
        padded = np.r_[nodes[0] - width / 2, nodes, nodes[-1] + width / 2]
        kept = np.flatnonzero(mass > negligible)
        self.ends = tuple(np.clip([padded[kept[0]], padded[kept[-1] + 2]], -_REACH, _REACH))


def _placed(variables, coordinates):
    values, log_jacobian, start = {}, 0.0, 0
    for name, variable in variables.items():
        stop = start + variable.support.size
        values[name], slope = variable.support.place(coordinates[:, start:stop])
        log_jacobian, start = log_jacobian + slope, stop
    return values, log_jacobian


class _Grid:
    """The mass of each node, and the mean and covariance of all elements given that node."""

    def __init__(self, case, axes, count):
        self.case, self.axes = case, axes
        self.outer = {k: v for k, v in case.variables.items() if not v.gaussian}
        self.inner = {k: v for k, v in case.variables.items() if v.gaussian}
        rules = [axis.rule(count) for axis in axes]
        self.nodes = [nodes for nodes, _ in rules]
        self.shape = tuple(map(len, self.nodes))
        self.size = int(np.prod(self.shape))
        mesh = np.reshape(np.meshgrid(*self.nodes, indexing="ij"), (len(axes), self.size)).T
        self.values, log_jacobian = _placed(self.outer, mesh)
        log_weights = np.ravel(sum(np.ix_(*(weights for _, weights in rules))))
        density = self._least_squares() if self.inner else case.log_density(self.values)
        log_mass = density + log_jacobian + log_weights
        self.valid = np.isfinite(log_mass)
        self.peak = log_mass[self.valid].max()
        self.mass = np.where(self.valid, np.exp(log_mass - self.peak), 0).reshape(self.shape)

    def _least_squares(self):
        """The log density with the Gaussian latents integrated out."""
        size = sum(variable.support.size for variable in self.inner.values())
        # Residuals are affine, so their values at the unit vectors and at zero determine them.
        probes, _ = _placed(self.inner, np.eye(size + 1, size))
        values = self.values | {name: x[:, None] for name, x in probes.items()}
        blocks = [residual(values) for residual in self.case.residuals]
        blocks = [np.broadcast_to(x, (size + 1, self.size, x.shape[-1])) for x in blocks]
        rows = np.concatenate(blocks, axis=-1)
        rows[:-1] -= rows[-1]
        r = np.linalg.qr(np.nan_to_num(rows).transpose(1, 2, 0), mode="r")
        self._factor, self._probes = r, probes
        log_det = np.log(np.abs(r.diagonal(0, 1, 2)[:, :size])).sum(axis=-1)
        terms = sum(term(self.values) for term in self.case.terms)
        return terms - r[:, -1, -1] ** 2 / 2 - log_det + size / 2 * np.log(2 * np.pi)

    def conditionals(self):
        """Means (nodes, elements), and roots (nodes, elements, latents) of the covariances."""
        means = dict(self.values)
        roots = {name: np.zeros((*x.shape, 0)) for name, x in means.items()}
        if self.inner:
            size = self._factor.shape[-1] - 1
            safe = np.where(self.valid[:, None, None], self._factor, np.eye(size + 1))
            inverse = np.linalg.inv(safe[:, :size, :size])
            roots = {name: np.zeros((*x.shape, size)) for name, x in means.items()}
            for name, probes in self._probes.items():
                roots[name] = probes[:size].T @ inverse
                means[name] = -(roots[name] @ safe[:, :size, size:])[..., 0]
        names = self.case.variables
        return [np.concatenate([x[name] for name in names], axis=1) for x in (means, roots)]

    def marginal(self, axis):
        mass = np.moveaxis(self.mass, axis, 0).reshape(self.shape[axis], -1).sum(axis=1)
        return mass / mass.sum()

    def aligned(self):
        """The axis of each element that has one."""
        axes, element, start = {}, 0, 0
        for name, variable in self.case.variables.items():
            if name in self.outer:
                axes |= {element + i: start + j for i, j in variable.support.aligned.items()}
                start += variable.support.size
            element += int(np.prod(variable.shape))
        return axes


def _moments(mass, means, roots):
    weights = mass.ravel() / mass.sum()
    mean = weights @ means
    centred = (means - mean) * np.sqrt(weights)[:, None]
    spread = roots * np.sqrt(weights)[:, None, None]
    return mean, centred.T @ centred + np.tensordot(spread, spread, ([0, 2], [0, 2]))


def _cdfs(grid, means, roots, mean, sd):
    cuts = mean + _CUTS[:, None] * sd
    widths = np.linalg.norm(roots, axis=-1)
    cdf, gaussian = np.full(cuts.shape, np.nan), widths.any(axis=0)
    z = (cuts[:, None, gaussian] - means[:, gaussian]) / widths[:, gaussian]
    cdf[:, gaussian] = grid.mass.ravel() @ special.ndtr(z) / grid.mass.sum()
    for element, axis in grid.aligned().items():
        along = np.moveaxis(means[:, element].reshape(grid.shape), axis, 0)
        along = along.reshape(len(along), -1)[:, 0]
        nearest = np.abs(along - cuts[:, element, None]).argmin(axis=1)
        steps = nearest[:, None] - np.arange(len(along))
        # Integrating the sinc interpolant keeps the geometric convergence on a half line.
        below = 0.5 + special.sici(np.pi * steps)[0] / np.pi
        below = below if grid.axes[axis].levels is None else steps >= 0
        cuts[:, element], cdf[:, element] = along[nearest], below @ grid.marginal(axis)
    return cuts, cdf


def _summarise(grid):
    """The truth according to a grid, and a bound on its error."""
    means, roots = grid.conditionals()
    mean, cov = _moments(grid.mass, means, roots)
    sd, errors = np.sqrt(np.diag(cov)), [0.0]
    for index, axis in enumerate(grid.axes):
        if axis.levels is not None:
            continue
        even = np.arange(grid.shape[index]) % 2 == 0
        coarse = grid.mass * np.expand_dims(2 * even, tuple(range(1, len(grid.shape) - index)))
        rough_mean, rough_cov = _moments(coarse, means, roots)
        errors += [
            abs(np.log(coarse.sum() / grid.mass.sum())),
            *np.abs(rough_mean - mean) / sd,
            *np.abs(np.sqrt(np.diag(rough_cov)) / sd - 1),
            10 * grid.marginal(index)[[0, -1]].sum(),  # for what lies beyond the ends
        ]
    log_evidence = grid.peak + np.log(grid.mass.sum())
    truth = Truth(log_evidence, mean, cov, *_cdfs(grid, means, roots, mean, sd))
    node = grid.mass.argmax()
    typical = means[node] + roots[node] @ np.linspace(0.3, 0.8, roots.shape[-1])
    truth.point = split(grid.case, typical)
    return truth, np.max(errors)


def split(case, elements):
    """An array (..., all elements), by variable."""
    stops = np.cumsum([int(np.prod(variable.shape)) for variable in case.variables.values()])
    return dict(zip(case.variables, np.split(elements, stops[:-1], axis=-1)))


@np.errstate(all="ignore")
def integrate(case, finer=1):
    """`finer` multiplies the number of points on each axis, for testing the oracle itself."""
    supports = [variable.support for variable in case.variables.values() if not variable.gaussian]
    axes = [_Axis(support.levels) for support in supports for _ in range(support.size)]
    dimension = sum(axis.levels is None for axis in axes)
    tolerance, error = TOLERANCE[dimension], np.inf

    def focus(grid):
        for index, axis in enumerate(axes):
            axis.focus(grid.nodes[index], grid.marginal(index), tolerance**2 * 1e-4)

    for _ in range(3 if dimension else 0):
        focus(_Grid(case, axes, _PILOT_POINTS[dimension]))
    # At a kink convergence is only quadratic, and two coarse grids can agree by luck.
    for count in _POINTS[dimension][-1 if case.kinked else 0 :]:
        grid = _Grid(case, axes, (count - 1) * finer + 1)
        truth, error = _summarise(grid)
        if error < tolerance / 2:
            truth.tolerance = tolerance
            return truth
        focus(grid)
    raise OracleError(f"the grid's error is {error:.2g}, and its tolerance {tolerance:g}")
