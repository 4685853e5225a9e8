"""What run.json says about a sweep."""

from dataclasses import asdict

from layerprobe.core import provenance
from layerprobe.core.devices import choose_devices, describe
from layerprobe.sweep.plan import Sweep


def run_info(sweep: Sweep) -> dict[str, object]:
    """Options, hashes, versions and hardware."""
    settings = asdict(sweep.settings)
    for name in ("weights", "data", "cache", "word_counts"):
        settings[name] = settings[name] and str(settings[name])
    settings["options"] = {key: str(value) for key, value in (settings["options"] or {}).items()}
    return {
        "written": provenance.now(),
        "options": {**sweep.arguments, **settings},
        "keep": sweep.keep,
        "protocol": {**asdict(sweep.protocol), "comparable": sweep.protocol.comparable},
        "failures": sweep.failures,
        "tasks": {
            unit.examples.task.name: {
                "data": unit.examples.origin,
                "hash": unit.examples.key,
                "examples": len(unit.examples.labels),
                "metric": unit.examples.task.metric,
                "limit": unit.examples.limit,
                "citation": unit.examples.task.citation,
            }
            for unit in sweep.studies[0].units
        },
        "encoders": {
            study.extractor.encoder.label: {
                "store": str(study.extractor.path),
                "key": study.extractor.key,
                "identity": study.extractor.identity,
                "parts": {
                    unit.corpus.name: study.extractor.part(unit.corpus).summary()
                    for unit in study.units
                },
            }
            for study in sweep.studies
        },
        "versions": provenance.versions(),
        "hardware": [describe(device) for device in choose_devices(sweep.settings.device)],
    }
