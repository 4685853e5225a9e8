"""Labels that are missing, doubtful, or not what they seem."""

import pandas as pd
import pytest

from layerprobe import LayerprobeError
from tests.support.user_data import load


def read(labels, options="", column="label"):
    """Each of the space-separated labels comes three times."""
    cells = (labels.split() if isinstance(labels, str) else labels) * 3
    pd.DataFrame({"text": [f"t{i}" for i in range(len(cells))], column: cells}).to_csv("t.csv")
    return load(f"t.csv{options}")


@pytest.mark.parametrize("labels", ["a b -", "0 1 2 -1", "a b -1", "0.0 1.0 2.0 -1.0", "a b NaN"])
def test_a_placeholder_is_warned_of_or_skipped(labels):
    *real, placeholder = labels.split()
    kept, skipped = read(labels), read(labels, "@unlabelled=skip")
    assert f"'{placeholder}'" in kept.warnings[0] and "@unlabelled=skip" in kept.warnings[0]
    assert len(kept.classes) == len(real) + 1 and len(skipped.classes) == len(real)
    assert skipped.source_rows.tolist() == [
        row for row, label in enumerate(labels.split() * 3) if label != placeholder
    ]
    assert read(labels, "@unlabelled=skip-empty").classes == kept.classes


@pytest.mark.parametrize(
    "labels", ["-1 1", "-1 0 1", "-1 0 +1", "+ -", "+ - 0", "-2 -1 0 1 2", "NA a b"]
)
def test_real_classes_are_no_placeholders(labels):
    for options in ("", "@unlabelled=skip"):
        examples = read(labels, options)
        assert examples.classes == sorted(labels.split()) and not examples.warnings


def test_among_scores_only_nan_is_missing():
    for column in ("label", "score"):
        assert set(read("-1 0.5 2 nan", "@unlabelled=skip", column).labels) == {-1, 0.5, 2}


@pytest.mark.parametrize("labels", ["8,20 2 2,3", "1 2 3 1,2 2,3", "4 1,4,7"])
def test_lists_of_label_numbers_are_not_taken_for_scores(labels):
    with pytest.raises(
        LayerprobeError, match=r"several labels.*=multilabel.*=scores.*@kind=classes"
    ):
        read(labels)
    assert read(labels, "@kind=classes").classes == sorted(labels.split())


@pytest.mark.parametrize(
    "labels",
    ["1 1,5 2 2,5 5", "1,25 1,5 2", "3,0 4,2 2", "8,20 2,30", "0,05 1 2,5", "1 2 3 3,2 1,3"],
)
def test_decimal_commas_are_still_scores(labels):
    examples, expected = read(labels), [float(x) for x in labels.replace(",", ".").split()]
    assert examples.labels.tolist() == expected * 3
    assert bool(examples.warnings) == ("3,2" in labels)  # these could be unsorted lists


@pytest.mark.parametrize("labels", [["a|b", "c"], ["a", "a, b"], ["[1, 2]", "[3]"]])
def test_a_class_that_looks_like_a_list_gets_a_warning(labels):
    assert "looks like several labels" in read(labels).warnings[0]
    assert not read(labels, "@kind=classes").warnings
    assert not read(["Cause(e1,e2)", "Cause(e2,e1)", "Bed, bath"]).warnings


@pytest.mark.parametrize("form", ["{:.1f}", "{:.3f}", "{:f}", "{:.18e}"])
@pytest.mark.parametrize("count", [2, 30])
def test_class_numbers_that_were_saved_as_floats(form, count):
    assert set(read([form.format(i) for i in range(count)]).classes) == set(map(str, range(count)))


def test_many_whole_numbers_may_be_scores():
    years = [str(year) for year in range(1950, 2020, 5)]
    assert "@kind=scores" in read(years).warnings[0] and not read(years[:5]).warnings
    assert not read(years, "@kind=classes").warnings
    floats = read([f"{year}.000000" for year in years])
    assert not floats.classes and "read as scores" in floats.warnings[0]


@pytest.mark.parametrize(
    "lookalike", ["very good\u200b", "very\xa0good", "\ufeffvery good", "very  good"]
)
def test_labels_that_differ_only_in_invisible_characters(lookalike):
    (warning,) = read(["very good", lookalike, "bad"]).warnings
    assert "invisible" in warning and ascii(lookalike) in warning
