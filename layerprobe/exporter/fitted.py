"""Finding, in the run that fitted them, the parameters of steps such as `/whiten`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.base import Encoder
from layerprobe.pooling.parsing import PoolingOptions
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant
from layerprobe.results.lookup import shown_names, task_label
from layerprobe.results.reading import Run
from layerprobe.trained.source import changed_fields, encoder_identity
from layerprobe.trained.steps import saved_steps


class FittedSteps(NamedTuple):
    """The parameters of a variant's fitted steps, and the task whose vectors they learned from."""

    parameters: list[StepParameters]
    task: str


@dataclass(frozen=True)
class FittingRun:
    """A run from which to take fitted steps. `task` may be None if only one has the variant."""

    run: Run
    task: str | None = None

    def __post_init__(self) -> None:
        if self.task is not None:
            object.__setattr__(self, "task", task_label(self.run, self.task))

    @cached_property
    def _cells(self) -> list[ScoredCell]:
        # A table of --test-on fits nothing: it is scored with its source's steps.
        cells = [cell for cell in scored_cells(self.run) if cell.transfer is None]
        return [cell for cell in cells if self.task in (None, cell.task)]

    def steps_of(self, encoder: Encoder, variant: Variant, options: PoolingOptions) -> FittedSteps:
        """Return the steps that the run fitted on this encoder's variant, or else raise."""
        cell, path = self._cell(encoder, variant, options), self.run.path
        where = f"{cell.task}, layers {cell.layers}, pooling {cell.pooling}"
        _, predictions = cell.files[cell.metric]
        if self.run.folder.record(predictions) is None:
            raise LayerprobeError(
                f"The files of {where} in {path} are missing or damaged. Run the sweep again to "
                "mend them."
            )
        if not (parameters := saved_steps(self.run.folder, predictions)):
            raise LayerprobeError(
                f"{path} did not keep the fitted steps of {where}, since an earlier release scored "
                "that cell. Repeat the sweep into a new folder, and export from that."
            )
        return FittedSteps(parameters, cell.task)

    def _cell(self, encoder: Encoder, variant: Variant, options: PoolingOptions) -> ScoredCell:
        """Return the one cell that scored this variant of this encoder."""
        layers, pooling = variant.choice.label, variant.pooling.label
        cells = [cell for cell in self._cells if (cell.layers, cell.pooling) == (layers, pooling)]
        if not cells:
            fitted = ", ".join(dict.fromkeys(cell.pooling for cell in self._cells)) or "none yet"
            raise LayerprobeError(
                f"{self.run.path} has no finished cell of layer {layers} with pooling {pooling}"
                f"{f' on {self.task}' if self.task else ''}. Its poolings: {fitted}. Export one of "
                f"its variants, or sweep with --layers {layers} --pooling {pooling}."
            )
        labels = dict.fromkeys(cell.encoder for cell in cells)
        tasks = self.run.info["tasks"]
        prompts = {name for cell in cells for name in tasks[cell.task].get("prompts", ())}
        changes = {label: self._changes(label, encoder, options, prompts) for label in labels}
        nearest = min(changes, key=lambda label: len(changes[label]))
        if changes[nearest]:
            raise LayerprobeError(
                f"{self.run.path} fitted {pooling} on {nearest}, from which {encoder.label} "
                f"differs in its {', '.join(changes[nearest])}. Give the sweep's model, weights "
                "and options, as the command that `layerprobe recommend` prints does."
            )
        by_task = {cell.task: cell for cell in reversed(cells) if not changes[cell.encoder]}
        if len(by_task) > 1:
            raise LayerprobeError(
                f"{self.run.path} fitted {pooling} on each of several tasks. Name one with --task: "
                f"{', '.join(shown_names(self.run, 'task', sorted(by_task)))}."
            )
        (cell,) = by_task.values()
        return cell

    def _changes(
        self, label: str, encoder: Encoder, options: PoolingOptions, prompts: set[str]
    ) -> list[str]:
        """Return how an encoder differs from the one that has this label in the run."""
        about = self.run.info["encoders"][label]
        changes = changed_fields(encoder, encoder_identity(about), "The steps were fitted")
        if about["options"]["special_tokens"] != options.special_tokens:
            changes.append("choice of special tokens")
        for name in sorted(prompts):
            if about["prompt_keys"][name] != encoder.prompt_key(name):
                changes.append(f"{name}_template")
        return changes
