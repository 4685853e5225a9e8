"""Whether the sentence-transformers format can express a variant, and what to use if not."""

import re
from dataclasses import dataclass

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.huggingface.encoder import HuggingFace, ResolvedOptions
from layerprobe.encoders.huggingface.sentence import OUTPUT
from layerprobe.encoders.huggingface.template import Template, overhead
from layerprobe.pooling.language import SKIP_FIRST, PoolingOptions
from layerprobe.pooling.variants import Variant, parse_variants

MODES = {
    "mean": "mean",
    "max": "max",
    "min": "max",  # of the negated tokens
    "first": "cls",
    "last": "lasttoken",
    "weighted-mean": "weightedmean",
}
"""Our poolings in the library's words."""
_PRENORM = ".prenorm"
_EXTREMES = {"max", "min"}
_FITTED = "it is fitted on a task's training sentences, which a model lacks"


@dataclass(frozen=True)
class ExportSpec:
    """A variant that the format can express."""

    label: str
    blueprint: ResolvedOptions
    variant: Variant
    depth: int
    """The whole model's number of blocks."""
    states: tuple[int, ...]
    """The places in `hidden_states` that are averaged. Usually there is one."""
    before_norm: bool
    """The model ends in a norm, which the deepest of them must not go through."""

    @property
    def is_output(self) -> bool:
        """It is a sentence-transformers model's own vector."""
        return self.variant.choice.layers == (OUTPUT,)

    @property
    def pools_prompt(self) -> bool:
        """Only `output` can leave it out."""
        sentence = self.blueprint.sources.sentence
        own = sentence.steps[1].config if sentence and self.is_output else {}
        return bool(own.get("include_prompt", True))

    @property
    def needs_chat_template(self) -> bool:
        """Whether the template is more than a prompt, which can only go in front of the text."""
        template = self.blueprint.template
        return bool(template.after or template.complete)

    @property
    def keeps_tail(self) -> bool:
        """A text that is too long loses its beginning."""
        long, side = self.blueprint.long, self.blueprint.tokenizer.truncation_side
        return long == "tail" or (long == "auto" and side == "left")


def plan_export(
    encoder: Encoder, layers: str, pooling: str | None, options: PoolingOptions
) -> ExportSpec:
    """Raises LayerprobeError, with the nearest thing that works, if the format falls short."""
    if not isinstance(encoder, HuggingFace):
        raise LayerprobeError(
            f"Cannot export {encoder.label}: only Hugging Face models have a sentence-transformers "
            "form. Get its vectors with `layerprobe extract` and `layerprobe pool`."
        )
    if pooling and "sif" in re.split(r"[\s+/,]", pooling.lower()):  # parsing it would download
        raise LayerprobeError(f"Cannot export pooling {pooling}: {_FITTED}. Use --pooling mean.")
    layer_spec = encoder.layer_spec
    variant, *others = parse_variants(layers, pooling, layer_spec, options)
    names, top = variant.choice.layers, layer_spec.main_layers[-1]
    if others:
        raise LayerprobeError(
            f"These layers and poolings make {len(others) + 1} variants, and a folder holds one. "
            f"Name one, such as --layers {variant.choice.label} --pooling {variant.pooling.label}."
        )
    states = tuple(int(top if name == OUTPUT else name.split(".")[0]) for name in names)
    before_norm = top + _PRENORM in layer_spec.widths and not {top, OUTPUT} & set(names)
    design = ExportSpec(encoder.label, encoder.blueprint, variant, int(top), states, before_norm)
    obstacle = (
        _model_obstacle(encoder)
        or _layer_obstacle(design)
        or _pooling_obstacle(design)
        or _text_obstacle(design)
    )
    if obstacle:
        raise LayerprobeError(
            f"Cannot export {variant.choice.label} with pooling {variant.pooling.label} of "
            f"{encoder.label}: {obstacle}."
        )
    return design


def _model_obstacle(encoder: HuggingFace) -> str | None:
    network, instead = encoder.networks[0], "Use `layerprobe extract` and `layerprobe pool`"
    kind = network.model_class
    if not kind.__module__.startswith("transformers.models."):
        return f"it runs code of its own, which a plain folder cannot hold. {instead}"
    whole = not kind.__name__.endswith(("Encoder", "Stack"))
    if not whole and kind.__name__ not in ("T5Stack", "MT5Stack", "UMT5Stack"):
        return f"of encoder-decoders, only T5, mT5 and UMT5 can be cut. {instead}"
    if network.padding == "leaks":
        return f"padding changes its vectors, and sentence-transformers pads. {instead}"
    return None


def _layer_obstacle(design: ExportSpec) -> str | None:
    choice = design.variant.choice
    names, deepest = choice.layers, f"--layers {max(design.states)}"
    for name in names:
        if not (name.removesuffix(_PRENORM).isdecimal() or name == OUTPUT):
            return f"the format cannot read inside a block, where {name} is. Use {deepest}"
    if len(names) == 1:
        return None
    if OUTPUT in names or {f"{design.depth}", f"{design.depth}{_PRENORM}"} <= set(names):
        return f"the format cannot read these layers together. Use one, such as {deepest}"
    if choice.combination != "avg":
        why = "a mix's weights belong to a probe"
        if choice.combination == "concat":
            why = "the format has no module that concatenates layers"
        return f"{why}. Use --layers avg:{choice.label.partition(':')[2]}, or {deepest}"
    pooling = design.variant.pooling
    if pooling.steps or any(pooler.name in _EXTREMES for pooler in pooling.poolers):
        return (
            "the format averages layers before it pools them, which differs for max, min and "
            f"steps such as /l2. Use --pooling mean, or {deepest}"
        )
    return None


def _pooling_obstacle(design: ExportSpec) -> str | None:
    pooling, blueprint = design.variant.pooling, design.blueprint
    names = [pooler.name for pooler in pooling.poolers]
    kept = [name for name in names if name in MODES and not (name == "min" and "max" in names)]
    nearest = "+".join(kept) or ("mean+max" if "pmean" in names else "mean")
    advice = f"Use --pooling {nearest}{'/l2' * ('l2' in pooling.steps)}"
    if design.variant.fitted:
        return f"{_FITTED}. {advice}"
    if lacking := [name for name in names if name not in kept]:
        return f"the format has no {lacking[0]}{' beside max' * (lacking[0] == 'min')}. {advice}"
    if any(pooler.skip_first for pooler in pooling.poolers):
        return f"the format has no /{SKIP_FIRST}. {advice}"
    drops = any(pooler.drop_special for pooler in pooling.poolers)
    if drops and overhead(blueprint.tokenizer, blueprint.template):
        return "the format pools special tokens too. Use --special-tokens keep"
    sentence = blueprint.sources.sentence
    if design.is_output and pooling.steps and sentence and sentence.truncate_dim:
        return "the format would normalise before truncate_dim, not after. Use --pooling none"
    return None


def _text_obstacle(design: ExportSpec) -> str | None:
    blueprint = design.blueprint
    if blueprint.long == "windows":
        return "the format cuts a long text, and has no windows. Use --set long=head"
    if design.keeps_tail and blueprint.limit and blueprint.template != Template():
        return "the format would cut the prompt from a long text. Use --set long=head"
    return None
