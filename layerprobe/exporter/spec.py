"""Checking that the sentence-transformers format can express a variant, before its export."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.base import PROMPTS, Encoder
from layerprobe.encoders.huggingface.encoder import HuggingFace, ResolvedOptions
from layerprobe.encoders.huggingface.sentence_model import OUTPUT
from layerprobe.encoders.huggingface.template import Template, template_overhead
from layerprobe.exporter.fitted import FittedSteps, FittingRun
from layerprobe.exporter.head import ProbeHead
from layerprobe.pooling.parsing import PoolingOptions
from layerprobe.pooling.token_steps import steps_label
from layerprobe.pooling.variants import Variant, parse_variants

MODES = {
    "mean": "mean",
    "max": "max",
    "min": "max",  # of the negated tokens
    "first": "cls",
    "last": "lasttoken",
    "weighted-mean": "weightedmean",
}
"""The library's pooling mode for each of our poolings."""
_PRENORM = ".prenorm"
_EXTREMES = {"max", "min"}
_SIF = "the format cannot weigh words by their counts, nor remove a fitted component"


@dataclass(frozen=True)
class ExportSpec:
    """What to export: an encoder's options, and a variant that the format can express."""

    label: str
    resolved: ResolvedOptions
    variant: Variant
    depth: int
    """The whole model's number of blocks."""
    states: tuple[int, ...]
    """The indices in `hidden_states` that are averaged. Usually there is one."""
    before_norm: bool
    """Whether the model ends in a norm that the deepest of those states must not go through."""
    head: ProbeHead | None = None
    """The probe that follows the pooling, if any."""
    fitted: FittedSteps | None = None
    """What the variant's fitted steps learned, if it has any."""
    prompts: Mapping[str, ResolvedOptions] = field(default_factory=dict)
    """The options for a 'query' and for a 'document', where those differ from `resolved`."""

    @property
    def templates(self) -> list[Template]:
        """The usual template, and then those of `prompts`."""
        return [resolved.template for resolved in (self.resolved, *self.prompts.values())]

    @property
    def is_output(self) -> bool:
        """Whether the variant is a sentence-transformers model's own vector, the layer `output`."""
        return self.variant.choice.layers == (OUTPUT,)

    @property
    def pools_prompt(self) -> bool:
        """Whether the prompt's tokens are pooled. Only the layer `output` can leave them out."""
        sentence = self.resolved.sources.sentence
        pooling_config = sentence.modules[1].config if sentence and self.is_output else {}
        return bool(pooling_config.get("include_prompt", True))

    @property
    def needs_chat_template(self) -> bool:
        """Whether a template is more than a prompt, which can only go in front of the text."""
        return any(template.after or template.complete for template in self.templates)

    @property
    def keeps_tail(self) -> bool:
        """Whether a text that is too long loses its beginning, not its end."""
        long, side = self.resolved.long, self.resolved.tokenizer.truncation_side
        return long == "tail" or (long == "auto" and side == "left")


def plan_export(
    encoder: Encoder,
    layers: str,
    pooling: str | None,
    options: PoolingOptions,
    head: ProbeHead | None = None,
    run: FittingRun | None = None,
) -> ExportSpec:
    """Return the specification for exporting the one variant that `layers` and `pooling` name.

    Fitted steps take their parameters from `run`. If the format cannot express the variant, raise a
    LayerprobeError that names the nearest thing that works.
    """
    if not encoder.reads_text:
        raise LayerprobeError(
            f"Cannot export {encoder.label}: its vectors were made elsewhere, so there is no model "
            "to cut. Export the model that made them."
        )
    if not isinstance(encoder, HuggingFace):
        raise LayerprobeError(
            f"Cannot export {encoder.label}: only Hugging Face models have a sentence-transformers "
            "form. Get its vectors with `layerprobe extract` and `layerprobe pool`."
        )
    if pooling and "sif" in re.split(r"[\s+/,]", pooling.lower()):  # parsing it would download
        raise LayerprobeError(f"Cannot export pooling {pooling}: {_SIF}. Use --pooling mean.")
    layer_spec = encoder.layer_spec
    variant, *others = parse_variants(layers, pooling, layer_spec, options)
    names, top = variant.choice.layers, layer_spec.main_layers[-1]
    if others:
        raise LayerprobeError(
            f"These layers and poolings make {len(others) + 1} variants, and a folder holds one. "
            f"Name one, such as --layers {variant.choice.label} --pooling {variant.pooling.label}."
        )
    encoder.require_layers(names)
    states = tuple(int(top if name == OUTPUT else name.split(".")[0]) for name in names)
    before_norm = top + _PRENORM in layer_spec.widths and not {top, OUTPUT} & set(names)
    spec = ExportSpec(encoder.label, encoder.resolved, variant, int(top), states, before_norm, head)
    if head is None:  # a probe's texts are neither queries nor documents
        differing = filter(encoder.prompt_key, PROMPTS)
        spec = replace(spec, prompts={name: encoder.resolved_for(name) for name in differing})
    problem = (
        _model_problem(encoder)
        or _layer_problem(spec)
        or _pooling_problem(spec)
        or _text_problem(spec)
        or _fitting_problem(spec, run)
    )
    if problem:
        raise LayerprobeError(
            f"Cannot export {variant.choice.label} with pooling {variant.pooling.label} of "
            f"{encoder.label}: {problem}."
        )
    if run is not None and variant.fitted:
        return replace(spec, fitted=run.steps_of(encoder, variant, options))
    return spec


def _model_problem(encoder: HuggingFace) -> str | None:
    """Return why this model cannot be exported, and what to do instead, or None."""
    instead = "Use `layerprobe extract` and `layerprobe pool`"
    network = encoder.networks[0]
    kind = network.model_class
    if not kind.__module__.startswith("transformers.models."):
        return f"it runs code of its own, which a plain folder cannot hold. {instead}"
    whole = not kind.__name__.endswith(("Encoder", "Stack"))
    if not whole and kind.__name__ not in ("T5Stack", "MT5Stack", "UMT5Stack"):
        return f"of encoder-decoders, only T5, mT5 and UMT5 can be cut. {instead}"
    if network.padding == "leaks":
        return f"padding changes its vectors, and sentence-transformers pads. {instead}"
    return None


def _layer_problem(spec: ExportSpec) -> str | None:
    """Return why these layers cannot be exported, and what to use instead, or None."""
    choice = spec.variant.choice
    names, deepest = choice.layers, f"--layers {max(spec.states)}"
    for name in names:
        if not (name.removesuffix(_PRENORM).isdecimal() or name == OUTPUT):
            return f"the format cannot read inside a block, where {name} is. Use {deepest}"
    if len(names) == 1:
        return None
    if OUTPUT in names or {f"{spec.depth}", f"{spec.depth}{_PRENORM}"} <= set(names):
        return f"the format cannot read these layers together. Use one, such as {deepest}"
    if choice.combination != "avg":
        why = "a mix's weights belong to a probe"
        if choice.combination == "concat":
            why = "the format has no module that concatenates layers"
        return f"{why}. Use --layers avg:{choice.label.partition(':')[2]}, or {deepest}"
    pooling = spec.variant.pooling
    are_linear = all(step.is_affine and not step.fit for step in pooling.step_chain)
    if not are_linear or any(pooler.name in _EXTREMES for pooler in pooling.poolers):
        return (
            "the format averages layers before it pools them, which differs for max, min and "
            f"steps such as /l2. Use --pooling mean, or {deepest}"
        )
    return None


def _pooling_problem(spec: ExportSpec) -> str | None:
    """Return why this pooling cannot be exported, and what to use instead, or None."""
    pooling, resolved = spec.variant.pooling, spec.resolved
    names = [pooler.name for pooler in pooling.poolers]
    kept = [name for name in names if name in MODES and not (name == "min" and "max" in names)]
    nearest = "+".join(kept) or ("mean+max" if "pmean" in names else "mean")
    advice = f"Use --pooling {nearest}{steps_label(pooling.steps)}"
    if lacking := [name for name in names if name not in kept]:
        unsupported = "min beside max" if lacking[0] == "min" else lacking[0]
        return f"the format has no {unsupported}. {advice}"
    if pooling.token_steps:
        return f"the format has no {steps_label(pooling.token_steps)}. {advice}"
    drops = any(pooler.drop_special for pooler in pooling.poolers)
    if drops and any(template_overhead(resolved.tokenizer, each) for each in spec.templates):
        return "the format pools special tokens too. Use --special-tokens keep"
    sentence = resolved.sources.sentence
    if spec.is_output and spec.head and sentence and sentence.truncate_dim:
        return "the format would apply truncate_dim after the probe. Probe a numbered layer"
    if spec.is_output and pooling.steps and sentence and sentence.truncate_dim:
        return "the format would apply steps before truncate_dim, not after. Use --pooling none"
    return None


def _fitting_problem(spec: ExportSpec, run: FittingRun | None) -> str | None:
    """Return what to do if the variant has fitted steps and there is no run, or else None."""
    if run is not None or not spec.variant.fitted:
        return None
    pooling = spec.variant.pooling
    steps = zip(pooling.steps, pooling.step_chain, strict=True)
    unfitted = replace(pooling, steps=tuple(name for name, step in steps if not step.fit))
    return (
        "it is fitted on a task's vectors. Name the sweep that fitted it with --run RUN, or use "
        f"--pooling {unfitted.label}"
    )


def _text_problem(spec: ExportSpec) -> str | None:
    """Return why this handling of long texts cannot be exported, or None."""
    resolved = spec.resolved
    if resolved.long == "windows":
        return "the format cuts a long text, and has no windows. Use --set long=head"
    if spec.keeps_tail and resolved.limit and set(spec.templates) != {Template()}:
        return "the format would cut the prompt from a long text. Use --set long=head"
    return None
