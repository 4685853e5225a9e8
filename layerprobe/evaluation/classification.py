"""Scoring a classification task that comes with its own train, dev and test sets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.protocols import Protocol
from layerprobe.probes.block import predict
from layerprobe.probes.lockstep import Fitted, Split, train_classifiers


class Outcome(NamedTuple):
    """One variant's result on one task."""

    variant: int
    metrics: dict[str, float]
    penalty: float
    rows: Ints
    """The dev and test rows, ascending."""
    predictions: Ints


def senteval_order(examples: Examples, split: str) -> Ints:
    """A split's rows, stably sorted by word count and then label. This fixes the minibatches."""
    rows = np.flatnonzero(examples.splits == split)
    lengths = np.array([len(examples.sentences[row].split()) for row in rows])
    return rows[np.lexsort((examples.labels[rows], lengths))]


def _percent(correct: int, total: int) -> float:
    return round(100 * (correct / total), 2)


def evaluate_split(
    features: Tensor, examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """Yield each variant's outcome as soon as it is known. `features` is (variants, rows, width).

    SentEval refits the winning penalty on the same data with the same seed; we keep the winner.
    """
    device = features.device
    training = (
        replace(protocol.training, hidden=0) if examples.task.linear_only else protocol.training
    )
    split = Split(senteval_order(examples, "train"), senteval_order(examples, "dev"))
    labels = torch.as_tensor(examples.labels, device=device)
    held_out = np.flatnonzero(examples.splits != "train")
    is_test = examples.splits[held_out] == "test"
    candidates: defaultdict[int, list[Fitted]] = defaultdict(list)
    for probe in train_classifiers(
        features, labels, len(examples.classes), split, protocol.penalties, training, seed
    ):
        candidates[probe.variant].append(probe)
        if len(candidates[probe.variant]) < len(protocol.penalties):
            continue
        # Scores are rounded before they are compared, and a tie goes to the weakest penalty.
        winner = max(
            candidates.pop(probe.variant),
            key=lambda each: (_percent(each.dev_correct, len(split.dev)), -each.penalty),
        )
        guesses = predict(
            [each[None, None] for each in winner.parameters],
            features,
            torch.tensor([winner.variant], device=device),
            torch.as_tensor(held_out, device=device),
        )
        predictions = guesses.flatten().cpu().numpy()
        right = predictions == examples.labels[held_out]
        metrics = {
            "acc": _percent(int(right[is_test].sum()), int(is_test.sum())),
            "devacc": _percent(winner.dev_correct, len(split.dev)),
        }
        penalty = protocol.penalties[winner.penalty]
        yield Outcome(winner.variant, metrics, penalty, held_out, predictions)
