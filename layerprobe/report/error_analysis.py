"""Gathers what the page shows of each chosen variant's test predictions: errors and examples."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import pandas as pd

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.choice import VariantChoice
from layerprobe.analysis.disagreement import disagreements
from layerprobe.analysis.mistakes import Mistake, class_mistakes, number_mistakes, search_mistakes
from layerprobe.core.errors import LayerprobeError
from layerprobe.metrics.predictions import DEV_SPLITS
from layerprobe.report.comparable_runs import ComparableRuns, has_clear_best
from layerprobe.report.page_tables import class_table, confusion_table
from layerprobe.report.phrases import counted
from layerprobe.report.tables import ReportTable
from layerprobe.report.token_colours import ColouredText, coloured_texts
from layerprobe.results.reading import Run

ABOUT = (
    "What each chosen variant gets wrong on test. Scores of single classes have no intervals, and "
    "one with few examples can be low by chance. Examples illustrate, and prove nothing alone."
)
_MISTAKES, _DISPUTED = 6, 4
_OF_CLASSES = ("Text", "Label", "Predicted as")
_OF_NUMBERS = ("Text", "Label", "Prediction")
_OF_QUERIES = ("Query", "Start of the relevant document", "Start of the one found instead")


class ExampleList(NamedTuple):
    """Some test examples, under a sentence that says what they are."""

    sentence: str
    header: Sequence[str]
    examples: Sequence[Mistake]


class ErrorAnalysis(NamedTuple):
    """The errors of one encoder's chosen variant on one task."""

    cell: ScoredCell
    heading: str
    note: str
    """Why the variant is shown, if it does not stand out."""
    tables: Sequence[ReportTable] = ()
    example_lists: Sequence[ExampleList] = ()
    coloured_texts: Sequence[ColouredText] = ()


def error_analyses(runs: ComparableRuns) -> Iterator[ErrorAnalysis]:
    """Yield one for each encoder on each task of classes, numbers or queries."""
    texts_of = cache(Run.texts)
    for (task, label), choice in runs.choices.items():
        best = choice.best
        if best.is_external:
            continue
        encoder = f", {runs.encoder_names[label]}" if len(runs.encoder_names) > 1 else ""
        heading = f"{runs.task_name(task)}{encoder}: {runs.variant_names(best)}"
        try:
            predictions = best.predictions()
        except LayerprobeError as error:  # the rest of the page may not need them
            yield ErrorAnalysis(best, heading, str(error))
            continue
        rows = predictions[~predictions["split"].isin(DEV_SPLITS)]
        texts = texts_of(best.run, task)
        if mistakes := _mistakes(runs, task, rows, texts):
            yield ErrorAnalysis(
                best,
                heading,
                _note(choice),
                _tables(runs, task, rows),
                [mistakes, *_disputed(runs, choice)],
                coloured_texts(runs, best, rows, texts),
            )


def _note(choice: VariantChoice) -> str:
    if has_clear_best(choice) or len(choice.comparison.cells) == 1 or choice.best.transfer:
        return ""
    if choice.on_dev:
        return "None stands out. This one has the highest score on validation data."
    return "Nothing is chosen without validation data. This one has the highest test score."


def _tables(runs: ComparableRuns, task: str, test_rows: pd.DataFrame) -> list[ReportTable]:
    about, made = runs.tasks[task], []
    if about["classes"]:
        made.append(class_table(runs, task, test_rows))
    if about["classes"] > 2 and not about.get("multilabel"):  # of two, recall says it all
        made.append(confusion_table(runs, task, test_rows))
    return [table for table in made if table.rows]


def _mistakes(
    runs: ComparableRuns, task: str, test_rows: pd.DataFrame, texts: Mapping[int, str]
) -> ExampleList | None:
    """Return a sample of the mistakes, or None for trees and for image-caption retrieval."""
    about = runs.tasks[task]
    if about["classes"]:
        examples, wrong, total = class_mistakes(test_rows, texts, _MISTAKES)
        noun = "test word" if "word" in test_rows else "test example"
        sentence, header = f"It is wrong on {wrong:,} of {counted(total, noun)}.", _OF_CLASSES
        examples = [_with_names(runs, task, example) for example in examples]
    elif "documents" in about:
        examples, wrong, total = search_mistakes(test_rows, texts, _MISTAKES)
        sentence = f"Queries whose first document is not relevant: {wrong:,} of {total:,}."
        header = _OF_QUERIES
    elif "word" in test_rows or test_rows["split"].isin(["test-i2t", "test-t2i"]).any():
        return None
    else:
        examples = number_mistakes(test_rows, texts, _MISTAKES)
        sentence = "The test examples whose rank by prediction is furthest from that by label."
        return ExampleList(sentence, _OF_NUMBERS, examples) if examples else None
    if wrong > len(examples):
        sentence += f" Here are {len(examples)}, at random."
    return ExampleList(sentence, header, examples)


def _disputed(runs: ComparableRuns, choice: VariantChoice) -> Iterator[ExampleList]:
    """Yield where a clear best variant and the worst one disagree, both ways round."""
    if not has_clear_best(choice):
        return
    best, worst = choice.best, min(choice.worse, key=lambda cell: cell.test.value)
    both = disagreements(best, worst, _DISPUTED)
    if not both[0].total:
        return
    names = [runs.variant_names(best), runs.variant_names(worst)]
    for found, (right, wrong) in zip(both, (names, names[::-1]), strict=True):
        examples = [Mistake(x.text, x.word, x.label, x.wrong) for x in found.examples]
        if "documents" in runs.tasks[best.task]:
            sentence = f"Queries with a relevant document first at {right}, but not at {wrong}"
            yield ExampleList(f"{sentence}: {found.total:,}.", _OF_QUERIES, examples)
        else:
            sentence = f"Right at {right} and wrong at {wrong}: {counted(found.total, 'example')}."
            named = [_with_names(runs, best.task, example) for example in examples]
            yield ExampleList(sentence, _OF_CLASSES, named)


def _with_names(runs: ComparableRuns, task: str, example: Mistake) -> Mistake:
    """Return an example with its classes, or its lists of labels, under the names to show."""
    name = partial(runs.class_name, task)

    def shown(saved: str) -> str:
        if runs.tasks[task].get("multilabel"):
            return ", ".join(map(name, json.loads(saved))) or "no label"
        return name(saved)

    return example._replace(label=shown(example.label), prediction=shown(example.prediction))
