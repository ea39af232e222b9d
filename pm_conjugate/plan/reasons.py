"""Why an unknown was not integrated out, and the nearest change that would let it be."""

from pm_conjugate.blocks.match import WrongPowerError
from pm_conjugate.blocks.pair import forms_of, match_of
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import inputs_of
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.plan.candidates import could_be_gaussian, gaussian_obstacles
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.structure import Cluster

_FAMILIES: tuple[type[Prior], ...] = (
    priors.Beta,
    priors.Gamma,
    priors.InverseGamma,
    priors.Dirichlet,
    priors.Wishart,
    priors.InverseWishart,
)
_BY_KIND = {
    "Potential": "it enters the Potential {}",
    "Truncated": "{} is truncated, so its normaliser depends on it",
    "TruncatedNormal": "{} is truncated, so its normaliser depends on it",
    "MinibatchRandomVariable": "{} is rescaled by total_size",
    "Mixture": "{} is a mixture, to whose parameters no prior is conjugate",
}


def a(noun: str) -> str:
    return f"{'an' if noun[0] in 'AEIO' else 'a'} {noun}"


def why_not(unknown: Unknown, part: Part, respected: frozenset[str]) -> str:
    cluster, kind = part.cluster, unknown.prior.kind
    children = cluster.children[unknown.name]
    if unknown.restricted:
        return "its transform may restrict its support; only the default transform keeps conjugacy"
    if unknown.discrete:
        return "it is discrete"
    if unknown.name in respected:
        return "its Uniform bounds cut off some of the posterior; a Normal prior would be conjugate"
    for child in children:
        if child.kind in _BY_KIND:
            return _BY_KIND[child.kind].format(child.name)

    families = [family for family in _FAMILIES if unknown.node.ndim >= max(family.core)]
    obstacles = {family: _obstacle(unknown, children, family) for family in families}
    own = [family for family in forms_of(unknown) if family is not priors.Normal]
    linear = gaussian_obstacles(Cluster([unknown], children), [unknown]).get(unknown.name)
    if any(not obstacles[family] for family in own) or (could_be_gaussian(unknown) and not linear):
        rivals = {
            name
            for f in children
            if f.name in part.block_of
            for name in part.block_of[f.name].names
        }
        shared = (
            f"integrating out {', '.join(sorted(rivals)[:5])} instead leaves less"
            if rivals
            else "it multiplies another"
        )
        return f"it is conjugate given the other variables, but {shared}"
    if fitting := [
        family for family in families if not obstacles[family] and _has_support(unknown, family)
    ]:
        return f"{a(kind)} prior is not conjugate here; {a(fitting[0].__name__)} is"
    if children and not linear and not could_be_gaussian(unknown):
        together = [unknown, *(cluster.unknowns[name] for name in part.integrated)]
        products = gaussian_obstacles(Cluster(together, children), together).values()
        if any(reason.startswith("it multiplies") for reason in products):
            return "it scales Gaussian variables, and no prior is conjugate to such a scale"
        return f"{a(kind)} prior is not conjugate here; a Normal is"
    for found in (obstacles[family] for family in own or families):
        if found and isinstance(found[1], WrongPowerError):
            return _wrong_power(unknown, found[0], found[1].power)
    if could_be_gaussian(unknown) and not own:
        return str(linear)
    if not children:
        return "it cannot be drawn from its prior without compiling"
    child, error = (obstacles[own[0]] if own else None) or (children[0], "")
    if str(error):
        return f"it reaches {child.name} through {error}"
    used_as = [name for name, param in child.params.items() if unknown.name in inputs_of(param)]
    role = f"{' and '.join(used_as)} of " if used_as else ""
    return f"{a(kind)} prior is not conjugate to {role}{child.name}, {a(child.kind)}"


def _has_support(unknown: Unknown, family: type[Prior]) -> bool:
    return family is not priors.Beta or unknown.node.bounds[1] <= 1 or unknown.node.bounds[0] < 0


def _obstacle(
    unknown: Unknown, children: list[Factor], family: type[Prior]
) -> tuple[Factor, DeclinedError] | None:
    for child in children:
        try:
            match_of(child, [unknown], family)
        except DeclinedError as error:
            return child, error
    return None


def _wrong_power(unknown: Unknown, child: Factor, power: float) -> str:
    prior = a(unknown.prior.kind)
    if "sigma" in child.params and power == 1:
        fix = (
            "one on tau is"
            if unknown.prior.kind == "Gamma"
            else "a Gamma on the precision (tau=) is"
        )
        return f"{prior} on sigma is not conjugate; {fix}, as is an InverseGamma on the variance"
    return f"it enters {child.name} to the power {power:g}, to which {prior} prior is not conjugate"
