"""Effective draws a second, against `pm.sample`, nutpie already compiled, and JAGS."""

import sys
from functools import cache, partial

import nutpie
import pymc as pm

import pm_conjugate as pmc
from benchmarks import jags
from benchmarks.efficiency import (
    BUDGET,
    CHAINS,
    DRAWS,
    SEED,
    Run,
    require_agreement,
    scored,
    whole_call,
)
from benchmarks.models.race import ENTRIES, built
from benchmarks.race_plot import RATES, draw
from benchmarks.table import Row, Suite
from benchmarks.timing import median_time

# Four chains of these take JAGS minutes, and leave it far behind nutpie. It runs its chains in
# turn, so one gives about the same rate.
_SLOW_IN_JAGS = ("rates", "regression")


def _compiled_nutpie(model: pm.Model) -> Run:
    call = partial(
        nutpie.sample,
        nutpie.compile_pymc_model(model),
        draws=DRAWS,
        chains=CHAINS,
        seed=SEED,
        progress_bar=False,
        save_warmup=False,
    )
    return Run.of(*median_time(lambda: call, BUDGET), model)


@cache
def _has_jags() -> bool:
    if not jags.version():
        print("Skipping JAGS: it needs Rscript, rjags and JAGS itself.", file=sys.stderr)
    return bool(jags.version())


def _peers(name: str) -> dict[str, Run]:
    model, data = built(ENTRIES[name].declare)
    runs = {"pm.sample": whole_call(pm.sample, ENTRIES[name].model)}
    if not model.discrete_value_vars:
        runs["nutpie"] = _compiled_nutpie(model)
    if _has_jags():
        chains = 1 if name in _SLOW_IN_JAGS else CHAINS
        runs["JAGS"] = Run(*jags.sample(name, data, scored(model), chains, DRAWS, BUDGET))
    return runs


def measure(name: str) -> Row:
    ours, rates = whole_call(pmc.sample, ENTRIES[name].model), {}
    for peer, run in _peers(name).items():
        require_agreement(ours, run, peer)
        rates[RATES[peer]] = run.rate()
    rate = ours.rate()
    return {
        "Method": ours.method,
        "Our ms": 1000 * ours.seconds,
        RATES["pmc.sample"]: rate,
        **rates,
        "× fastest peer": rate / max(rates.values()),
        "Target": ENTRIES[name].target,
        "× pm.sample": rate / rates[RATES["pm.sample"]],
    }


SUITE = Suite(
    ["Method", "Our ms", *RATES.values(), "× fastest peer", "Target", "× pm.sample"],
    ENTRIES,
    measure,
    draw,
)
