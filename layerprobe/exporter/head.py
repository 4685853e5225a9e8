"""Turning a linear probe into the last module of an exported model."""

from dataclasses import dataclass, replace
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import write_json
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.request import EncoderRequest
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.layers import parse_layers
from layerprobe.pooling.parsing import pooling_label
from layerprobe.trained.outputs import Scores
from layerprobe.trained.predictor import Predictor


@dataclass(frozen=True)
class ProbeHead:
    """A probe that one Dense module can express."""

    predictor: Predictor
    weight: Scores
    """(outputs, width), with the steps of a fitted pooling folded in."""
    bias: Scores
    pooling: str
    """The pooling that precedes it, which is the probe's without the steps that are folded in."""

    @classmethod
    def of(cls, predictor: Predictor, name: str, settings: Settings) -> "ProbeHead":
        """Return the head of a probe whose encoder is now `name`, or raise if it can have none."""
        info, variant = predictor.info, predictor.variant
        problem = predictor.tensors.why_not_linear(variant, info.pairs)
        if info.inputs != "texts" or info.span_columns:
            takes = "spans" if info.span_columns else info.inputs
            problem = f"it takes {takes}, and the format gives one vector for each plain text"
        elif variant.mixed or (variant.fitted and len(variant.choice.layers) > 1):
            problem = "it weighs each of several layers apart, which the format cannot"
        if problem:
            raise LayerprobeError(
                f"Cannot export this probe: {problem}. Run it with `layerprobe predict`, or sweep "
                "single texts and layers with --protocol logistic --pooling mean."
            )
        options = EncoderRequest.parse(name, None, settings.options).options
        source = replace(info.source, options={**info.source.options, **options})
        # An export is in float32, whatever the sweep's precision.
        source = replace(source.moved(name, settings.weights), precision="fp32")
        predictor = Predictor(
            replace(info, source=source), predictor.tensors, None, settings.device
        )
        pooling = replace(variant.pooling, steps=()) if variant.fitted else variant.pooling
        return cls(predictor, *predictor.tensors.linear_map(variant), pooling.label)

    def checked_encoder(self, layers: str, pooling: str | None, special_tokens: str) -> Encoder:
        """Open the probe's encoder, or raise if the command asks for other vectors than its own."""
        info, encoder = self.predictor.info, self.predictor.encoder
        spec = encoder.layer_spec
        asked = [(choice.layers, choice.combination) for choice in parse_layers(layers, spec)]
        if (
            asked != [(tuple(info.layer_names), info.combination)]
            or pooling_label(pooling or info.pooling) != info.pooling
            or special_tokens not in (Settings.special_tokens, info.source.special_tokens)
        ):
            raise LayerprobeError(
                f"The probe was trained on other vectors. Use --layers {info.layers}, and leave "
                "--pooling and --special-tokens out: the probe brings its own."
            )
        return encoder

    def describe(self) -> list[str]:
        """Return the lines that tell the exported model's user what its outputs are."""
        info = self.predictor.info
        lines = [info.describe()]
        if not info.classes:
            lines.append("The model's one output is the predicted number.")
        elif info.thresholds is not None:
            lines.append(
                "The model gives a score for each label, in the order of classes.json. A label "
                "applies where its score is above its entry in thresholds.json."
            )
        else:
            lines.append("The model gives a score for each class, in the order of classes.json.")
            if info.gives_logits:
                lines.append("The softmax of the scores is the probabilities.")
        if info.trims:
            lines.append("Strip the white space around each text, as was done in training.")
        lines.append("It computes in float32 throughout, so a near-tie may differ from the run's.")
        return lines

    def write_classes(self, folder: Path) -> None:
        """Write classes.json, which names the model's outputs, and any labels' thresholds."""
        info = self.predictor.info
        if info.classes:
            write_json(folder / "classes.json", info.classes)
        if info.thresholds is not None:
            write_json(folder / "thresholds.json", info.thresholds)
