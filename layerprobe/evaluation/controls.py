"""Lists the controls: the baselines that show how much of a score is due to the encoder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.splitting import stratified_split
from layerprobe.evaluation.cosines import CosineBlock
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.tfidf import tfidf_cosines, tfidf_vectors
from layerprobe.evaluation.variants import Vectorizer
from layerprobe.metrics.measure import Measure


def _unchanged(examples: Examples, seed: int) -> Examples:
    return examples


@dataclass(frozen=True)
class Control:
    """A control, with all that the rest of the package knows of it.

    It scores the task again with other labels, under another kind, or on other vectors.
    """

    title: str
    """Its name in a sentence of the report."""
    prefix: str
    """Its score in the metric M is called `PREFIX_M`. Empty if it has `own_metrics` instead."""
    change_task: Callable[[Examples, int], Examples | None] = _unchanged
    """Gets the examples and the seed. It returns None where the control has no meaning."""
    encoder: str = ""
    """An encoder that takes the place of the one under test, with its own default settings."""
    encoder_options: Mapping[str, str] = field(default_factory=dict)
    """Options that it sets on the encoder under test."""
    vectorize: Vectorizer | None = None
    """Computes vectors from the text itself, in place of an encoder's."""
    text_cosines: Callable[[Sequence[str], Sequence[str]], Iterable[CosineBlock]] | None = None
    """Takes the place of `vectorize` in a search. It gets the queries and the documents."""
    needs_text: bool = False
    """Whether it reads the task's text, which a table that labels arrays may lack."""
    is_flat: bool = False
    """Whether it uses no encoder, and so is drawn as a level grey line."""
    own_metrics: tuple[str, ...] = ()
    """The metrics that it reports in place of the task's main one."""
    gap_metric: str = ""
    """The name of a further row that holds the main score less the control's."""

    @property
    def is_shared(self) -> bool:
        """Whether one cell serves every variant, since it ignores the encoder under test."""
        return self.is_flat or bool(self.encoder)

    def measure(self, main: str) -> Measure:
        """Return its score in a task's main metric."""
        return Measure(main, control=self.prefix)

    def measures(self, main: str) -> list[Measure]:
        """Return all that it adds to results.csv, for a task with this main metric."""
        if self.own_metrics:
            return [Measure(name) for name in self.own_metrics]
        if self.gap_metric:
            return [self.measure(main), Measure(self.gap_metric)]
        return [self.measure(main)]


def _unless_of_words(examples: Examples, seed: int) -> Examples | None:
    """Leave out tasks of single words, and of a kind that may have no text to fit on."""
    return examples if examples.words is None and task_kind(examples.task).may_fit_on_test else None


def _majority(examples: Examples, seed: int) -> Examples | None:
    if not examples.classes:
        return None
    scheme = "multilabel-majority" if examples.is_multilabel else "majority"
    return replace(examples, task=replace(examples.task, scheme=scheme))


def _shuffled(examples: Examples, seed: int) -> Examples | None:
    """Shuffle the labels within each split, so that whatever a probe scores it owes to chance."""
    if not (examples.classes or task_kind(examples.task).regresses):
        return None
    labels, rng = examples.labels.copy(), np.random.RandomState(seed)
    for split in np.unique(examples.splits):
        rows = examples.splits == split
        labels[rows] = rng.permutation(labels[rows])
    return replace(examples, labels=labels)


def _control_task(examples: Examples, seed: int) -> Examples | None:
    """Give each word type one tag, drawn from the training tags (Hewitt and Liang 2019)."""
    if examples.words is None or not examples.classes:
        return None
    types, of_word = np.unique(examples.words.forms, return_inverse=True)
    tags = np.random.RandomState(seed).choice(examples.labels[examples.rows("train")], len(types))
    return replace(examples, labels=tags[of_word])


def _online(examples: Examples, seed: int) -> Examples | None:
    """Ask for an online code. Without dev data, a tenth of the training data stops the probes."""
    if not examples.classes or examples.is_multilabel:
        return None
    splits = np.where(examples.splits == "all", "train", examples.splits)
    if "dev" not in splits:
        rows = np.flatnonzero(splits == "train")
        groups = rows if examples.groups is None else examples.groups[rows]
        splits[rows] = stratified_split(
            examples.labels[rows], groups, {"train": 0.9, "dev": 0.1}, seed
        )
    return replace(examples, splits=splits, task=replace(examples.task, scheme="online"))


CONTROLS: dict[str, Control] = {
    "majority": Control("the majority class", "majority", _majority, is_flat=True),
    "random": Control("random word vectors", "random", encoder="random-vectors", needs_text=True),
    "tfidf": Control(
        "TF-IDF of the words",
        "tfidf",
        _unless_of_words,
        vectorize=tfidf_vectors,
        text_cosines=tfidf_cosines,
        needs_text=True,
        is_flat=True,
    ),
    "untrained": Control(
        "the untrained encoder", "untrained", encoder_options={"random_init": "true"}
    ),
    "shuffled": Control("shuffled labels", "shuffled", _shuffled),
    "selectivity": Control("the control task", "control", _control_task, gap_metric="selectivity"),
    "mdl": Control("the online code", "", _online, own_metrics=("codelength", "compression")),
}
"""Those that `--controls` can name."""

_BUILT_IN = {"baseline": Control("each word's commonest tag", "baseline", is_flat=True)}
"""Those that an evaluator always scores beside its probe, as a column of its predictions."""


def all_controls() -> dict[str, Control]:
    """Return every control that results can hold, by name."""
    return CONTROLS | _BUILT_IN
