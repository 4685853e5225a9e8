"""Checks a sweep's arguments, and lists the cells to score, before any long work."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path, slug
from layerprobe.core.lists import parse_list
from layerprobe.core.messages import logger, warn
from layerprobe.cost.keep import choose_keep
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.selection import Tasks, resolve_tasks
from layerprobe.datasets.user.targets import resolve_targets
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.main_metric import with_main_metric
from layerprobe.evaluation.protocol_table import FOR_SENTEVAL_TASKS
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import check_protocol
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.job import load_task
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.word_vectors import suits_words
from layerprobe.metrics.registry import get_metric
from layerprobe.pooling.layers import has_mix, note_vocabulary_layers
from layerprobe.pooling.parsing import parse_poolings
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell, shared_labels
from layerprobe.results.folder import RunFolder
from layerprobe.runner.array_tasks import check_array_values, tasks_with_arrays
from layerprobe.runner.cell_keys import CellKeys
from layerprobe.runner.controls import Scoring, control_entries, scorings
from layerprobe.runner.diagnostics import under_training
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.kind_checks import note_unused_options, without_leaking_variants
from layerprobe.runner.protocol_choice import ProtocolChoice, named_protocol
from layerprobe.runner.renamed_tasks import under_earlier_name
from layerprobe.runner.row_choice import add_selections, with_least_text
from layerprobe.runner.shown_names import show_encoder_names, show_task_names
from layerprobe.runner.sweep_plan import EncoderPlan, SweepPlan, TaskPlan, all_task_plans
from layerprobe.runner.token_choice import with_their_texts
from layerprobe.runner.transfers import add_transfers, match_targets


def plan_sweep(
    entries: Sequence[EncoderEntry],
    protocol: Protocol | str | None,
    out: str | Path | None,
    metric: str | None = None,
    test_on: Tasks = None,
) -> SweepPlan:
    """Return the plan of a sweep. Cheap checks come first, then the data, then the models.

    `protocol` is the value of `--protocol`, or a protocol itself.
    """
    named = named_protocol(protocol)
    if not entries:
        raise LayerprobeError("No encoder given. Name one, such as elmo or bert-base-uncased.")
    settings = entries[0].settings
    for entry in entries:
        parse_list(entry.layers, "layers")
        if entry.pooling is not None:
            parse_poolings(entry.pooling, entry.settings.pooling_options)
    names = list(dict.fromkeys(entry.typed_name for entry in entries))
    folder = RunFolder(local_path(out or _default_folder(names, named, settings)))
    folder.check_replaceable()
    tasks = tasks_with_arrays(entries)
    targets = [] if test_on is None else resolve_targets(test_on, tasks)
    show_task_names([*tasks, *targets])
    loaded, failures = _load(tasks, settings)
    if metric is not None:
        loaded = [with_main_metric(examples, metric) for examples in loaded]
    transfers = match_targets(targets, loaded, settings)
    corpora = {examples.task.name: (examples, Corpus.of_task(examples)) for examples in loaded}
    row_numbers = {e.task.name: Corpus.of_row_numbers(e) for e in loaded if e.task.arrays}
    choice, keys = ProtocolChoice.of(protocol, folder), {}
    mixed = {task.name for entry in entries if has_mix(entry.layers) for task in entry.chosen_tasks}
    keys_for = cache(CellKeys)  # each one searches the installed packages for plugins
    for examples in loaded:
        chosen = choice.for_task(examples, has_mix=examples.task.name in mixed)
        keys[examples.task.name] = keys_for(chosen)
        # A task that the registries cannot score is refused now, and not after training.
        probe, kind = chosen.setup_for(examples.task).probe, task_kind(examples.task)
        has_one_split = kind.uses_protocol_probe and kind.dev_split == "dev"
        if has_one_split and not probe.is_seeded and any(entry.seeds > 1 for entry in entries):
            logger.warning(
                f"Protocol {chosen.name} draws no random numbers, and {examples.task.name} has "
                "a fixed split, so every seed gives the same score there."
            )
        if kind.scored_by:
            note_unused_options(examples, named, entries)
        else:
            get_metric(examples.task.metric)
        if warning := under_training(examples, chosen):
            warn(warning)
    encoder_plans: dict[str, EncoderPlan] = {}
    refused: dict[str, str] = {}
    for count, entry in enumerate(entries, 1):
        show_encoder_names(entries[:count])
        if named is not None:
            check_protocol(entry.variants, named)
        else:
            _ = entry.variants  # a bad layer is refused before the controls' models are opened
        note_vocabulary_layers(entry.layers, entry.extractor.layer_spec)
        controls = control_entries(entry)
        for task in (task for task in entry.chosen_tasks if task.name in corpora):
            examples, corpus = corpora[task.name]
            task_keys = keys[task.name]
            own = corpus
            if not entry.extractor.encoder.reads_text:
                check_array_values(entry, examples)
                own = row_numbers[task.name]
            for scoring, text in with_their_texts(scorings(entry, controls, examples), own, corpus):
                if obstacle := task_keys.protocol.obstacle(scoring.examples.task):
                    refused[scoring.role] = obstacle
                else:
                    _add_cells(encoder_plans, entry.label, scoring, text, task_keys, folder)
        others = [other for other in controls.values() if other is not entry]
        if len(entries) > 1 or others:  # or several models would be in memory at once
            for opened in [entry, *others]:
                opened.extractor.encoder.unload()
    plans = list(encoder_plans.values())
    for plan in plans:
        add_transfers(plan, transfers, keys, folder)
        add_selections(plan)
        if targets and len(plans) > 1:  # checking a target's tokens may have loaded it again
            plan.extractor.encoder.unload()
    _leave_to_main_cells(plans)
    _note_idle_controls(entries, plans, refused)
    keep = _keep(settings, plans, folder)
    plans = [with_least_text(plan, keep or "tokens") for plan in plans]
    return SweepPlan(plans, choice.kept, settings, keep, folder, entries, failures)


def _leave_to_main_cells(plans: Sequence[EncoderPlan]) -> None:
    """Score no control that is also a main cell, whose saved probe it would overwrite."""
    every = [task_plan for plan in plans for task_plan in plan.all_plans]
    main_keys = {cell.key for plan in every if not plan.role for cell in plan.cells.values()}
    for plan in every:
        if plan.role:
            plan.pending[:] = [v for v in plan.pending if plan.cells[v].key not in main_keys]


def _keep(settings: Settings, plans: Sequence[EncoderPlan], folder: RunFolder) -> str | None:
    """Resolve `--keep auto`. A rerun into the same folder chooses as the last run did."""
    if settings.keep != "auto":
        return settings.keep
    earlier: str | None = folder.earlier.get("keep")
    if not any(plan.needs for plan in plans):
        return earlier
    if earlier is not None:
        logger.info(f"Keeping {earlier}, as the last run in {folder.path} did.")
        return earlier
    return choose_keep([(plan.extractor, with_least_text(plan, "tokens").needs) for plan in plans])


def _note_idle_controls(
    entries: Sequence[EncoderEntry], encoder_plans: Iterable[EncoderPlan], refused: dict[str, str]
) -> None:
    """Warn of the controls that the probe cannot do, and of named ones that suit no task."""
    for control, obstacle in refused.items():
        logger.warning(f"{obstacle}, so control {control} is left out.")
    roles = {plan.role for plan in all_task_plans(encoder_plans)}
    named = {
        name.lower()
        for entry in entries
        for name in parse_list(entry.controls or "all", "controls")
    }
    for control in sorted(named - roles - refused.keys() - {"all"}):
        logger.warning(f"Control {control} has no meaning here, and is left out.")


def _is_shared(role: str) -> bool:
    """Return whether one cell in this role serves every encoder and variant."""
    return role in CONTROLS and CONTROLS[role].is_shared


def _add_cells(
    encoder_plans: dict[str, EncoderPlan],
    label: str,
    scoring: Scoring,
    corpus: Corpus,
    keys: CellKeys,
    folder: RunFolder,
) -> None:
    """Add a scoring's cells to the plan. `label` is the encoder under test, also for a control."""
    role, entry, examples, seed = scoring
    encoder_plan = encoder_plans.setdefault(entry.label, EncoderPlan(entry, []))

    def is_alike(plan: TaskPlan) -> bool:
        same_spans = (plan.examples.spans is None) == (examples.spans is None)
        return plan.corpus.name == corpus.name and plan.role == role and same_spans

    if _is_shared(role) and any(map(is_alike, all_task_plans(encoder_plans.values()))):
        return
    for task_plan in encoder_plan.task_plans:
        if is_alike(task_plan) and task_plan.seed == seed:
            break  # an earlier entry names the same encoder and task
    else:
        task_plan = TaskPlan(examples, corpus, keys.protocol, {}, [], seed, role)
        encoder_plan.task_plans.append(task_plan)
        if not role:
            folder.add_texts(examples.key, examples.scored_texts)
    variants = [v for v in entry.variants if examples.words is None or suits_words(v)]
    if len(variants) < len(entry.variants) and not role:
        reason = (
            f"{examples.task.name} needs a vector per word, which sif, steps such as /skip-first "
            "and layers such as output do not give"
        )
        if not variants:
            raise LayerprobeError(
                f"{reason}. Use other layers, with --pooling first, last or mean."
            )
        logger.warning(f"{reason}; leaving those variants out.")
    variants = without_leaking_variants(variants, examples, is_main=not role)
    for variant in variants[:1] if _is_shared(role) else variants:
        if variant not in task_plan.cells:
            cell = _cell(label, entry, task_plan, variant, keys)
            key_for = partial(keys.of, entry.extractor, task_plan, variant)
            task_plan.cells[variant] = cell = under_earlier_name(cell, examples, key_for, folder)
            if not folder.result(cell):
                task_plan.pending.append(variant)


def _load(tasks: Sequence[Task], settings: Settings) -> tuple[list[Examples], dict[str, str]]:
    """Return the tasks that can be read, and why the others cannot. Raise if none can."""
    loaded, failures = [], {}
    for task in resolve_tasks(tasks):
        try:
            loaded.append(load_task(task, settings))
        except LayerprobeError as error:
            failures[task.name] = str(error)
    if not loaded:
        raise LayerprobeError("\n".join(failures.values()))
    for name, reason in failures.items():
        logger.warning(f"Leaving {name} out. {reason}")
    return loaded, failures


def _default_folder(encoders: Sequence[str], protocol: Protocol | None, settings: Settings) -> Path:
    """Return a folder that ignores tasks, layers and poolings, so adding one reuses the cells.

    Without a protocol it is named after SentEval's, where scripts have always found it.
    """
    pieces = [
        slug("+".join(Path(name).name for name in encoders)),
        protocol.name if protocol else FOR_SENTEVAL_TASKS,
    ]
    for name in ("limit", "seed"):
        if getattr(settings, name) != getattr(Settings, name):
            pieces.append(f"{name}-{getattr(settings, name)}")
    return Path("runs", "_".join(pieces))


def _cell(
    label: str, entry: EncoderEntry, task_plan: TaskPlan, variant: Variant, keys: CellKeys
) -> Cell:
    examples, protocol = task_plan.examples, keys.protocol
    names = label, variant.choice.label, variant.pooling.label
    return Cell(
        keys.of(entry.extractor, task_plan, variant),
        *(shared_labels(variant.pooling.label) if _is_shared(task_plan.role) else names),
        task=examples.task.name,
        protocol=protocol.name,
        metric=examples.task.metric,
        data=examples.origin,
        limit=examples.limit,
        seed=task_plan.seed,
        comparable=protocol.comparable and examples.origin == "official" and not examples.limit,
        role=task_plan.role,
    )
