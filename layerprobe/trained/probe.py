"""Defines the public `TrainedProbe`, and `load_probe`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.lazy import is_torch_module, torch
from layerprobe.core.messages import warn
from layerprobe.core.value_types import NAME, PATH, SWITCH, ValueType, is_path
from layerprobe.encoders.request import LiveModule
from layerprobe.keywords import public
from layerprobe.metrics.predictions import SCORE_PREFIX
from layerprobe.trained.files import read_probe, write_probe
from layerprobe.trained.inputs import as_vectors, checked_row, checked_rows, vectors_of_arrays
from layerprobe.trained.outputs import OUTPUTS, Scores
from layerprobe.trained.predictor import Predictor
from layerprobe.trained.source import ARRAYS_FAMILY

_ENCODER = ValueType(
    "a model's name or folder, or a torch module",
    lambda value: is_path(value) or is_torch_module(value),
)
_VECTORS_AT_ONCE = 4096


class NoSuchAttribute(LayerprobeError, AttributeError):
    """The error for what this kind of probe lacks, such as `coef_`. `hasattr` understands it."""


class TrainedProbe:
    """A trained probe, from `Results.probe` or `load_probe`. Print it to see what it is.

    Its methods take a list of what its task had: texts, pairs of texts or conversations, or for
    spans, dicts such as {"text": ..., "span": ...}. They also take a NumPy or torch array of pooled
    vectors. A probe of words takes sentences, as strings or lists of words, and returns a list with
    an array for each. The encoder is loaded when a text first needs it.

    Attributes:
        task: Its task, as results.csv spells it. So are `encoder`, `layers` and `pooling`.
        is_refitted: Whether it was trained again on all rows, after cross-validation.
        info: probe.json as a dict, with its scores and the run's warnings.
    """

    def __init__(self, _predictor: Predictor) -> None:
        info = _predictor.info
        self._predictor, self._output = _predictor, OUTPUTS[info.predicts]
        self.task, self.encoder = info.task, info.encoder
        self.layers, self.pooling = info.layers, info.pooling
        self.is_refitted = info.is_refitted
        self.info = asdict(info)

    @property
    def classes_(self) -> NDArray[Any]:
        """The (classes,) names, as strings, in the order of the columns of `predict_proba`."""
        if not self._predictor.info.classes:
            raise NoSuchAttribute(f"The probe for {self.task} predicts a number, not a class.")
        return np.array(self._predictor.info.classes, object)

    @property
    def coef_(self) -> Scores:
        """The weights of the pooled vector, with any scaling, fitted pooling or mix folded in.

        As in scikit-learn, it is (classes, width), or (1, width) for two classes, or (width,) for
        a number. A pair's are those of its features.
        """
        rows = self._output.decision(self._linear_map()[0].T).T
        return np.atleast_2d(rows) if self._predictor.info.classes else rows

    @property
    def intercept_(self) -> Any:
        """The bias for each row of `coef_`, or one number for a probe that predicts a number."""
        bias = self._output.decision(self._linear_map()[1][None])[0]
        return np.atleast_1d(bias) if self._predictor.info.classes else float(bias)

    @public()
    def predict(self, texts: Any) -> Any:
        """Return the (rows,) predicted classes as strings, or lists of labels, or numbers.

        Example:
            >>> probe.predict(["A fine film.", "Far too long."])
        """
        info = self._predictor.info
        return self._apply(lambda scores: self._output.predict(scores, info), texts)

    @public()
    def predict_proba(self, texts: Any) -> Any:
        """Return (rows, classes) probabilities, in the order of `classes_`."""
        info, probabilities = self._predictor.info, self._output.probabilities
        if probabilities is None:
            raise NoSuchAttribute(f"The probe for {self.task} predicts a number. Use `predict`.")
        if not info.gives_logits:
            warn(
                f"Runs of protocol {info.protocol} report no probabilities. These are made "
                "from its scores, and may be far from calibrated. Protocol logistic gives its own."
            )
        return self._apply(probabilities, texts)

    @public()
    def decision_function(self, texts: Any) -> Any:
        """Return (rows, classes) scores, or for two classes (rows,) that favour `classes_[1]`."""
        return self._apply(self._output.decision, texts)

    @public()
    def score_tokens(self, text: Any) -> pd.DataFrame:
        """Apply the probe to each token's vector, as if that were the pooled vector of a text.

        Args:
            text: One text, or for a probe of conversations, one list of messages.

        Returns:
            A DataFrame of `token`, whether it is `special`, its `prediction`, and its
            `decision_function`: `score`, or for more than two classes `score:CLASS`.

        Example:
            >>> probe.score_tokens("A fine film, but far too long.")
        """
        info = self._predictor.info
        if info.pairs:
            raise LayerprobeError(
                f"The probe for {self.task} scores pairs, not one text's tokens. Use `predict`."
            )
        tokenized, scores = self._predictor.score_tokens(checked_row(text, info, "text"))
        decision = self._output.decision(scores)
        columns = {
            "token": [tokenized.tokens.vocabulary[i] for i in tokenized.tokens.ids],
            "special": tokenized.special,
            "prediction": self._output.predict(scores, info),
        }
        if decision.ndim == 1:
            return pd.DataFrame({**columns, "score": decision})
        names = [SCORE_PREFIX + name for name in info.classes]
        return pd.DataFrame({**columns, **dict(zip(names, decision.T, strict=True))})

    @public(label=NAME)
    def direction(self, label: str | int | None = None) -> NDArray[np.float32]:
        """Return the unit vector to add to the layer's token vectors, to steer towards a class.

        Args:
            label: The class. Its weights are taken less the mean of the other classes'. Of two
                classes, the default is the positive one. A label of a multi-label task has its own
                weights. For a number, leave it out.

        Returns:
            (width,) in float32, as wide as the layer. It is 0 in dimensions that `/dimN` drops.

        Example:
            >>> hidden_states += 4 * torch.from_numpy(probe.direction("true"))
        """
        info, weight = self._predictor.info, self._linear_map()[0]
        variant, (width, *other_widths) = self._predictor.variant, info.token_widths()
        is_averaged = variant.choice.combination == "avg" and not variant.fitted
        is_one_vector = len(variant.by_layer) == 1 or is_averaged
        if info.pairs or not is_one_vector or other_widths or set(variant.pooled_widths) != {width}:
            raise LayerprobeError(
                "This probe reads several vectors side by side, so it has no one direction in a "
                "layer. Take a probe of single texts, with one layer and a pooling such as mean."
            )
        label = info.positive if label is None else label
        if label is None and info.classes:
            raise LayerprobeError(
                f"{self.task} has {len(info.classes):,} classes. Name one, as in "
                f"direction({info.classes[0]!r})."
            )
        vector = weight[0]
        if label is not None:
            check_choice("class", str(label), list(self.classes_))
            vector = weight[info.classes.index(str(label))]
            if info.thresholds is None:  # classes compete, whereas labels do not
                vector = vector - weight.mean(0)
        vector = np.pad(vector, (0, width - len(vector)))  # the dimensions that /dimN drops
        return np.asarray(vector / (np.linalg.norm(vector) or 1), np.float32)

    @public(encoder=_ENCODER, allow_changed=SWITCH)
    def use_encoder(
        self,
        encoder: str | Path | torch.nn.Module | None = None,
        *,
        tokenizer: Any = None,
        weights: str | Path | None = None,
        device: str | torch.device = "auto",
        allow_changed: bool = False,
    ) -> TrainedProbe:
        """Say where the probe's encoder is now, or where it is to run.

        Args:
            encoder: Its new folder or name, or the live module that the sweep was given.
            tokenizer: A live module's tokeniser.
            weights: The new place of the sweep's `weights`.
            device: "auto", "cpu", "mps" or "cuda".
            allow_changed: Whether an encoder that differs from the sweep's only gets a warning.

        Returns:
            This probe.

        Example:
            >>> layerprobe.load_probe("probe").use_encoder("/models/bert", device="cpu")
        """
        info, live = self._predictor.info, self._predictor.live
        if is_torch_module(encoder):
            live = LiveModule(encoder, tokenizer)
        elif tokenizer is not None:
            raise LayerprobeError(
                "tokenizer= goes with a live module. A named encoder has its own."
            )
        elif encoder or weights:
            name = None if encoder is None else str(encoder)
            info, live = replace(info, source=info.source.moved(name, weights)), None
        self._predictor = Predictor(info, self._predictor.tensors, live, str(device), allow_changed)
        self.info = asdict(info)
        return self

    @public(folder=PATH)
    def save(self, folder: str | Path) -> None:
        """Write the probe as JSON and safetensors, for `load_probe`. The encoder is not copied.

        Args:
            folder: A new or empty folder, or that of a saved probe, which is replaced.
        """
        write_probe(local_path(folder), self._predictor.info, self._predictor.tensors)

    def _linear_map(self) -> tuple[Scores, Scores]:
        predictor = self._predictor
        if reason := predictor.tensors.why_not_linear(predictor.variant, predictor.info.pairs):
            raise NoSuchAttribute(
                f"This probe has no coefficients, since {reason}. For a linear one, sweep with "
                "protocol logistic and a pooling such as mean."
            )
        return predictor.tensors.linear_map(predictor.variant)

    def _apply(self, read: Callable[[Scores], NDArray[Any]], texts: Any) -> Any:
        """Return `read` of the inputs' scores: for a probe of words, of each sentence's."""
        predictor, info = self._predictor, self._predictor.info
        if info.identity.get("family") == ARRAYS_FAMILY:
            vectors = vectors_of_arrays(texts, predictor.variant)
        else:
            vectors = as_vectors(texts, 2 if info.pairs else 1, predictor.variant.raw_width)
        if vectors is not None:
            pieces = [
                predictor.tensors.scores(some, predictor.variant, info.pairs)
                for some in vectors.split(_VECTORS_AT_ONCE)
            ]
        else:
            pieces = list(predictor.score_rows(checked_rows(texts, info)))
            if info.inputs == "words":
                return [read(scores) for scores in pieces]
        return read(np.concatenate(pieces or [np.empty((0, len(info.classes) or 1))]))

    def __str__(self) -> str:
        return self._predictor.info.describe()

    def __repr__(self) -> str:
        refitted = ", refitted on all rows" if self.is_refitted else ""
        return (
            f"<TrainedProbe for {self.task}: {self.encoder}, layers {self.layers}, pooling "
            f"{self.pooling}{refitted}>"
        )


def predictor_of(probe: TrainedProbe) -> Predictor:
    """Return what is behind a public probe, for the commands that stream a file or export it."""
    return probe._predictor


@public(folder=PATH)
def load_probe(folder: str | Path) -> TrainedProbe:
    """Load a probe that `TrainedProbe.save` or `layerprobe export-probe` wrote.

    Args:
        folder: The probe's folder.

    Returns:
        The probe. Its encoder is opened, and checked, when a text first needs it.

    Example:
        >>> layerprobe.load_probe("probe").predict(["A fine film."])
    """
    return TrainedProbe(Predictor(*read_probe(local_path(folder))))
