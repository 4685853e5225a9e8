"""Defines `ProbeInfo`, which is all that is saved of a probe besides its tensors."""

from dataclasses import dataclass, field
from typing import Any, Literal

from layerprobe.core.layer_spec import LayerSpec
from layerprobe.pooling.layers import LayerChoice
from layerprobe.pooling.parsing import PoolingOptions, parse_poolings
from layerprobe.pooling.variants import Variant, make_variant
from layerprobe.trained.source import EncoderSource


@dataclass(frozen=True)
class ProbeInfo:
    """The fields of probe.json. One that is added later needs a default, so that old files open."""

    # What it takes and gives. A cell's record has these fields, and the next group.
    inputs: Literal["texts", "pairs", "words", "conversations"]
    pairs: str
    """How the vectors of two texts or two spans become features, as in `Task`."""
    pretokenized: bool
    trims: bool
    """Whether texts lose the whitespace at their ends, as those of its task did."""
    whitespace: str | None
    """The task's `@whitespace=`."""
    text_columns: list[str]
    predicts: str
    """A key of `OUTPUTS`."""
    classes: list[str]
    positive: str | None
    gives_logits: bool

    # How it was trained, and on which vectors.
    is_refitted: bool
    converged: bool
    penalty: float
    training_rows: int
    layer_names: list[str]
    combination: str
    poolers: list[str]
    """Each pooler's key, which covers SIF's word counts and a plugin's version."""
    token_dtypes: dict[str, str]
    """What each layer's values were rounded to before pooling."""

    # From the run.
    task: str
    protocol: str
    encoder: str
    layers: str
    pooling: str
    widths: dict[str, int]
    axes: dict[str, str]
    source: EncoderSource
    identity: dict[str, Any]
    """The encoder's."""
    metric: str
    scores: dict[str, float | None]
    """`dev`, `test`, `ci_low` and `ci_high`, in that metric."""
    warnings: list[str]
    versions: dict[str, str]

    thresholds: list[float] | None = None
    """For a multi-label task, the score above which each label is predicted."""
    head_counts: dict[str, int] = field(default_factory=dict)
    """As in `LayerSpec`, for those of its layers that hold attention heads."""
    span_columns: list[str] = field(default_factory=list)
    """The task's column for each of the one or two spans that it pools, if any."""
    chat_key: str = ""
    """The encoder's, if it reads conversations."""

    def variant(self) -> Variant:
        """Return the variant that gives its vectors, without opening the encoder."""
        options = PoolingOptions(self.source.special_tokens, self.source.word_counts)
        (pooling,) = parse_poolings(self.pooling, options)
        choice = LayerChoice(self.layers, tuple(self.layer_names), self.combination)
        return make_variant(choice, pooling, self._layer_spec())

    def token_widths(self) -> set[int]:
        """Return the widths of a token's vector in the layers and attention heads that it reads."""
        widths = set()
        for layer, head in map(self._layer_spec().locate, self.layer_names):
            shares = 1 if head is None else self.head_counts[layer]
            widths.add(self.widths[layer] // shares)
        return widths

    def _layer_spec(self) -> LayerSpec:
        return LayerSpec(self.widths, self.axes, head_counts=self.head_counts)

    def describe(self) -> str:
        """Return a few lines that say what the probe is, how it scored, and what to beware of."""
        unit = "classes" if self.thresholds is None else "labels"
        gives = f"{len(self.classes):,} {unit}" if self.classes else "a number"
        takes = f"{self.inputs} with spans" if self.span_columns else self.inputs
        lines = [
            f"A probe for {self.task} ({takes}, {gives}), protocol {self.protocol}, on "
            f"{self.encoder}, layers {self.layers}, pooling {self.pooling}."
        ]
        shown = {
            name: "-" if value is None else f"{value:.2f}" for name, value in self.scores.items()
        }
        scores = (
            f"{self.metric} {shown['dev']} on dev, and {shown['test']} on test "
            f"(95% interval {shown['ci_low']} to {shown['ci_high']})"
        )
        if self.is_refitted:
            lines.append(
                f"It was refitted on all {self.training_rows:,} rows, and so was not itself "
                f"tested. The probes of cross-validation scored {scores}."
            )
        else:
            lines.append(f"It was trained on {self.training_rows:,} rows, and scored {scores}.")
        if not self.converged:
            lines.append("Warning: its solver stopped at the iteration limit.")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])
