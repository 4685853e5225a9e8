"""Lists the probes by name, and finds those that other packages add as entry points."""

from dataclasses import replace

from layerprobe.core import plugins
from layerprobe.core.errors import unknown_choice
from layerprobe.probes.convex import fit_ridge, fit_sklearn
from layerprobe.probes.linear import VALUES_AT_ONCE, fit_mean_difference
from layerprobe.probes.logistic import fit_logistic, least_bytes, most_bytes
from layerprobe.probes.probe import Probe, by_gradient_steps

_SENTEVAL = Probe(
    "trained by gradient steps",
    by_gradient_steps(),
    penalties=(1e-5, 1e-4, 1e-3, 1e-2),
    penalty_grids={"weakest": (1e-9,), "none": (0.0,)},
    comparable=True,
    regresses=True,
    gives_logits=True,
    takes_mix=True,
    takes_steps=True,
    working_bytes=lambda size: 24 * size.width * size.units * size.penalties,
)

PROBES: dict[str, Probe] = {
    "torch": _SENTEVAL,
    "sklearn": Probe(
        "scikit-learn's logistic regression",
        lambda job: fit_sklearn(job.features, job.objective, job.specs, job.seed),
        penalties=tuple(2.0**power for power in range(-2, 4)),
        penalty_grids={"wide": tuple(2.0**power for power in range(-1, 6)), "weakest": (1e9,)},
        comparable=True,
        fallback=_SENTEVAL,
        unconverged_warning="stopped at scikit-learn's iteration limit, as they would under "
        "SentEval, and may score too low. Pooling with /standardize helps them converge.",
    ),
    "ridge": Probe(
        "penalised least squares",
        lambda job: fit_ridge(job.features, job.objective, job.specs),
        penalties=(10.0, 1.0, 0.1, 0.01, 0.001),
        regresses=True,
        fallback=_SENTEVAL,
        is_seeded=False,
        working_bytes=lambda size: 40 * size.width**2 + 20 * size.width * min(size.rows, 8192),
        timed_width=512,
    ),
    "logistic": Probe(
        "logistic regression on standardised features, solved to convergence",
        fit_logistic,
        penalties=(1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0),
        regresses=True,
        gives_logits=True,
        is_seeded=False,
        takes_multilabel=True,
        working_bytes=least_bytes,
        preferred_bytes=most_bytes,
    ),
    "mean-diff": Probe(
        "the difference of the class means",
        fit_mean_difference,
        is_seeded=False,
        working_bytes=lambda size: (
            20 * min(size.rows * size.width, VALUES_AT_ONCE) + 40 * size.units * size.width
        ),
    ),
}


def probe_names() -> list[str]:
    """Return the names of our probes, and then of those that plugins add."""
    return list(dict.fromkeys([*PROBES, *plugins.plugins("probes")]))


def get_probe(name: str) -> Probe:
    """Return the probe of this name. Ours come before a plugin's."""
    if name in PROBES:
        return PROBES[name]
    entries = plugins.plugins("probes")
    if name not in entries:
        raise unknown_choice("probe", name, probe_names(), "Install the package that adds it.")
    # A plugin that copies one of our records must not inherit its standing, or train as ours.
    return replace(plugins.load_record(entries[name], Probe), comparable=False, fallback=None)
