"""Builds the content of run.json: a sweep's options, tasks, encoders, versions and hardware."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from layerprobe.core import provenance
from layerprobe.core.devices import choose_devices, describe_device
from layerprobe.core.hashing import key_fields
from layerprobe.core.lists import parse_list
from layerprobe.encoders.base import PROMPTS
from layerprobe.evaluation.main_metric import chance_score
from layerprobe.evaluation.protocols import Protocol
from layerprobe.results.protocols import protocol_summary
from layerprobe.runner.diagnostics import sweep_warnings, under_training
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.sweep_plan import SweepPlan, TaskPlan
from layerprobe.trained.source import EncoderSource

_SAMPLE_ROWS = 64


def _options(entry: EncoderEntry) -> dict[str, object]:
    settings = asdict(entry.settings)
    for name in ("weights", "data", "cache", "word_counts"):
        settings[name] = settings[name] and str(settings[name])
    settings["options"] = {key: str(value) for key, value in (settings["options"] or {}).items()}
    grid = {"layers": entry.layers, "pooling": entry.pooling}
    lists = {
        name: None if given is None else parse_list(given, name) for name, given in grid.items()
    }
    return {
        "name": str(entry.encoder),
        "tasks": [task.name for task in entry.chosen_tasks],
        **lists,
        "controls": entry.chosen_controls,
        "seeds": int(entry.seeds),
        **settings,
    }


def _protocol(protocol: Protocol) -> dict[str, Any]:
    return {**key_fields(protocol), "comparable": protocol.comparable}


def _sample(rows: Sequence[str]) -> Sequence[str]:
    return rows[:: math.ceil(len(rows) / _SAMPLE_ROWS)]


def _task(task_plan: TaskPlan, source: TaskPlan) -> dict[str, object]:
    """Describe a task. `source` trains its probes: it is the same plan, except for a target."""
    examples = task_plan.examples
    about = {
        "data": examples.origin,
        "hash": examples.key,
        "examples": len(examples.labels),
        "metric": examples.task.metric,
        "protocol": task_plan.protocol.name,
        "limit": examples.limit,
        "conversations": task_plan.corpus.is_chat,
        "citation": examples.task.citation,
        "classes": len(examples.classes),
        "multilabel": examples.is_multilabel,
        "positive": examples.positive if examples.is_binary else None,
        "chance": {
            "dev": chance_score(source.examples, "dev"),
            "test": chance_score(examples, "test"),
        },
        "under_trained": bool(under_training(source.examples, task_plan.protocol)),
        "probing": examples.words is not None
        or bool({"probing", "starter", "demo"} & set(examples.task.groups)),
    }
    if task_plan.ignores_protocol:
        about["ignores_protocol"] = True
    if examples.documents is not None:
        about["documents"] = examples.document_count
    corpus = task_plan.corpus
    if task_plan.transfer is not None:
        about["transfer"] = task_plan.transfer._asdict()
    elif corpus.is_chat or corpus.spans is not None or corpus.others:
        # `recommend` times these rows, since texts/ does not have them as the encoder reads them.
        about["sample"] = [row for texts in corpus.with_others for row in _sample(texts.rows)]
    if prompts := [texts.prompt for texts in corpus.with_others if texts.prompt]:
        about["prompts"] = prompts
    if examples.external is not None:
        about["external"] = examples.external.identity
    if examples.task.class_names:
        about["class_names"] = examples.task.class_names
    if examples.task.given_name and task_plan.transfer is None:
        about["given_name"] = examples.task.given_name
    return about


def _hardware(sweep: SweepPlan) -> list[str]:
    """Return this sweep's devices, or if it has nothing to do those that did the work."""
    earlier = sweep.folder.earlier.get("hardware")
    if earlier and not sweep.has_work:
        return list(earlier)
    return [describe_device(device) for device in choose_devices(sweep.settings.device)]


def _given_name(sweep: SweepPlan, label: str) -> dict[str, str]:
    """Return the field for an encoder's `@name=`, if it has one."""
    name = sweep.given_names.get(label)
    return {"given_name": name} if name else {}


def run_info(sweep: SweepPlan) -> dict[str, object]:
    """Return the content of run.json. An option that all encoders share is listed once."""
    options = [_options(entry) for entry in sweep.entries]
    shared = {
        key: value
        for key, value in options[0].items()
        if key != "name" and all(other[key] == value for other in options)
    }
    own = [{key: given[key] for key in given if key not in shared} for given in options]
    protocols = [_protocol(protocol) for protocol in sweep.protocols]
    return {
        "written": provenance.now(),
        "options": {"encoders": own, **shared},
        "keep": sweep.keep,
        "protocol": protocol_summary(protocols),
        "protocols": {protocol["name"]: protocol for protocol in protocols},
        "kept_protocol": sweep.kept_protocol and _protocol(sweep.kept_protocol),
        "failures": sweep.failures,
        "warnings": [warning._asdict() for warning in sweep_warnings(sweep)],
        "tasks": {
            plan.examples.task.name: _task(plan, source)
            for encoder_plan in sweep.encoder_plans
            for source in encoder_plan.task_plans
            for plan in source.with_targets
            if not plan.role
        },
        "encoders": {
            encoder_plan.extractor.encoder.label + encoder_plan.extractor.settings.label_suffix: {
                "options": _options(encoder_plan.entry),
                "source": asdict(
                    EncoderSource.of(encoder_plan.entry.encoder, encoder_plan.entry.settings)
                ),
                **_given_name(sweep, encoder_plan.entry.label),
                "store": str(encoder_plan.extractor.path),
                "key": encoder_plan.extractor.key,
                "identity": encoder_plan.extractor.identity,
                "chat_key": encoder_plan.extractor.encoder.chat_key(),
                "prompt_keys": {
                    name: encoder_plan.extractor.encoder.prompt_key(name) for name in PROMPTS
                },
                "anatomy": asdict(encoder_plan.extractor.layer_spec),
                "parts": {
                    name: encoder_plan.extractor.part(corpus).summary()
                    for task_plan in encoder_plan.all_plans
                    for name, corpus in encoder_plan.stored_texts(task_plan).items()
                    if task_plan.reads_store  # a control that reads none has its task's names
                },
            }
            for encoder_plan in sweep.encoder_plans
        },
        "versions": provenance.versions(),
        "hardware": _hardware(sweep),
    }
