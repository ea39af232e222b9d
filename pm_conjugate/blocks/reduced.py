"""A likelihood reduced to its sufficient statistics, although no prior is conjugate to it.

Each value of the unknowns then costs nothing in the number of rows.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pm_conjugate.blocks.base import Block, State
from pm_conjugate.blocks.match import Match
from pm_conjugate.blocks.tally import Tally
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Concat, Input, Node, Value, fingerprint, known, total
from pm_conjugate.families import priors
from pm_conjugate.graph.factor import Factor
from pm_conjugate.links.pick import factored, is_constant
from pm_conjugate.terms.table import terms_of

_FAMILIES: dict[str, type[priors.Prior]] = {"positive": priors.Gamma, "probability": priors.Beta}


def _match(factor: Factor, sources: Sequence[Node] | None = None) -> Match:
    for term, params in terms_of(factor.distribution):
        others = [value for name, value in params.items() if name != term.param]
        if (
            term.kernel in _FAMILIES
            and known(factor.value, *others)
            and not known(params[term.param])
        ):
            found = factored(params[term.param])[0]
            if sources is not None:  # keep the original order, whichever of them these rows use
                equal = {fingerprint(node): node for node in found}
                found = [equal.pop(fingerprint(node), node) for node in sources]
                if equal:
                    raise DeclinedError(
                        "each row depends on the unknowns in its own way, so no sums can replace "
                        "them"
                    )
            match = Match(factor, term, params, _FAMILIES[term.kernel], found)
            pick = match.pick
            if (
                pick.is_unit
                if term.kernel == "probability"
                else is_constant(pick.offset, 0) and np.all(pick.coef >= 0)
            ):
                return match
    raise DeclinedError("it has no sufficient statistics")


class ReducedLikelihood(Block):
    def __init__(self, factor: Factor) -> None:
        self.unknowns, self.factors = [], [factor]
        self.match = match = _match(factor)
        computed = sum(source.size for source in match.sources if not isinstance(source, Input))
        if computed > max(1, np.prod(factor.shape) / 2):
            raise DeclinedError("it has about as many statistics as rows")
        self.summaries = {factor.name: match.tally()}

    @cached_property
    def log_marginal(self) -> Value:
        match, (tally,) = self.match, self.summaries.values()
        used = np.flatnonzero(sum(np.abs(statistic) for statistic in tally.statistics))
        x = Concat.of(match.sources)[used]
        statistics = tuple(statistic[used] for statistic in tally.statistics)
        if match.family is priors.Beta:
            valid = (x >= 0) & (x <= 1)
        else:
            param = x if match.pick.power == 1 else x**match.pick.power
            valid, x = param >= 0, param if match.power == 1 else param**match.power
        return tally.log_base + total(
            np.where(valid, match.family.log_kernel(statistics, x), -np.inf)
        )

    def summarise(self, factor: Factor) -> Tally:
        return _match(factor, self.match.sources).tally()

    def restore(self, name: str, state: State) -> Tally:
        return Tally.restore(self.match.family, state)

    @property
    def references(self) -> list[Node]:
        return list(self.match.sources)
