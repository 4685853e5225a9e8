"""Small tables with a test split, and comparing a trained probe with its run's predictions."""

from functools import cache

import numpy as np
import pandas as pd

from tests.support.models import generated_sentences

_sentences = cache(generated_sentences)


def table(kind="texts", classes=3, rows=90):
    """A table of 'texts', 'pairs' or 'numbers', whose answers follow the texts' length."""
    texts = _sentences(180)
    ranks = pd.Series(map(len, texts[:rows])).rank(method="first").to_numpy() - 1
    columns = {"text": texts[:rows], "split": np.resize(["train", "dev", "train", "test"], rows)}
    if kind == "pairs":
        columns["text2"] = texts[90 : 90 + rows]
    if kind == "numbers":
        return pd.DataFrame({**columns, "score": 100.5 + ranks / 4})
    labels = np.array(["short", "long", "007"])[(ranks * classes // rows).astype(int)]
    return pd.DataFrame({**columns, "label": labels})


def scored_inputs(frame, results, **cell):
    """The texts or pairs that a cell was tested on, and its predictions for them."""
    tested = results.predictions(**cell).query("split == 'test'")
    rows = frame.iloc[tested["row"]]
    inputs = rows[["text", "text2"]].to_numpy() if "text2" in rows else rows["text"]
    return inputs.tolist(), tested


def assert_predicts(probe, inputs, tested):
    found = probe.predict(inputs)
    if tested["prediction"].dtype.kind == "f":
        np.testing.assert_allclose(found, tested["prediction"], atol=5e-3)
        return
    assert found.tolist() == tested["prediction"].tolist()
    if "probability" in tested:
        np.testing.assert_allclose(
            probe.predict_proba(inputs).max(1), tested["probability"], atol=1e-3
        )
    for column in tested.filter(like="margin:"):
        sign = 1 if column == f"margin:{probe.classes_[1]}" else -1
        np.testing.assert_allclose(
            sign * probe.decision_function(inputs), tested[column], atol=5e-3
        )
