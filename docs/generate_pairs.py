"""Writes the table in pairs.md from the package's own tables: `python docs/generate_pairs.py`."""

import inspect
from pathlib import Path

import numpy as np

from pm_conjugate.blocks.match import KERNELS
from pm_conjugate.blocks.pair import FORMS
from pm_conjugate.graph.distributions import KINDS
from pm_conjugate.terms.residuals import RESIDUALS
from pm_conjugate.terms.table import TERMS, Term

PAGE = Path(__file__).with_name("pairs.md")
START, END = "<!-- generated -->\n", "<!-- end of generated -->\n"
_EXAMPLES = {"lower": 0.0, "upper": 1.0, "scale_chol": np.eye(2)}
_POWERS = {1: "{}", -1: "1/{}", 2: "{}²", -2: "1/{}²"}


def _spellings() -> dict[type, list[str]]:
    """The PyMC distributions that have each conjugate form."""
    found: dict[type, list[str]] = {}
    for name, forms in FORMS.items():
        (kind,) = (kind for kind in KINDS.values() if kind.name == name)
        for form in forms:
            prior = form(**{key: _EXAMPLES.get(key, 1.0) for key in kind.params})
            found.setdefault(type(prior), []).append(name.replace("Uniform", "Uniform(0, 1)"))
    return found


def _subject(term: Term, sign: int) -> str:
    if callable(term.power):
        (shape,) = inspect.signature(term.power).parameters
        return f"{term.param}^({'-' * (sign * term.power(1) < 0)}{shape})"
    return _POWERS[int(sign * term.power)].format(term.param)


def table() -> str:
    lines = ["| Likelihood | Prior | On | Posterior |", "|---|---|---|---|"]
    for likelihood, terms in TERMS.items():
        for term in (term for term in terms if term.kernel != "location"):
            name = f"{likelihood}, also right-censored" if term.survival else likelihood
            lines += [
                f"| {name} | {', '.join(names)} | `{_subject(term, f.power)}` | {f.__name__} |"
                for f, names in _spellings().items()
                if term.kernel in KERNELS[f]
            ]
    gaussians = [name.replace("RandomWalk", "GaussianRandomWalk") for name in RESIDUALS]
    priors = ", ".join([*(name for name in gaussians if name != "LogNormal"), "Flat"])
    likelihoods = ", ".join(name for name in gaussians if name != "ZeroSumNormal")
    return "\n".join([*lines, f"| {likelihoods} | {priors} | an affine mean | Normal |\n"])


def page() -> str:
    before, rest = PAGE.read_text(encoding="utf-8").split(START)
    return before + START + table() + END + rest.split(END)[1]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
