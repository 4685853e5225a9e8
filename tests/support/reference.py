"""Reproducing the scores that SentEval itself gave."""

import runpy
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from layerprobe import api
from layerprobe.core.devices import probe_device
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.loading import load_examples
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate

HASHED, COCO = "hashed128", "ImageCaptionRetrieval"


def _tolerance(row: Any) -> tuple[str, float]:
    """The kind of a reference row, and the gap that rounding may leave."""
    scheme = catalogue()[row.task].scheme
    if scheme == "retrieval":
        return ("median rank", 1) if row.metric.endswith("medr") else ("recall", 1.5)
    if scheme == "regression":
        return ("mse", 0.005) if row.metric == "mse" else ("trained relatedness", 0.2)
    if scheme == "sts":
        return "STS", 0.05
    if row.protocol == "sklearn":
        return "accuracy, sklearn", 0.5
    return ("accuracy, hashed", 0.25) if row.features == HASHED else ("accuracy, model", 0.5)


class Reference:
    """The reference scores in the test data, and the means to compute ours."""

    def __init__(self, shared: Path, scratch: Path, device: str = "auto") -> None:
        self.data, self._scratch, self._device = shared / "data/senteval", scratch, device
        self._tools = runpy.run_path(str(shared / "tools/toy_features.py"))
        self.hashed = self._tools["hashed"]
        self.table = pd.read_csv(shared / "reference/senteval_scores.csv", dtype={"layer": str})
        self.table["layer"] = self.table["layer"].fillna("")

    @cached_property
    def retrieval_data(self) -> Path:
        """A data folder that holds the synthetic retrieval set."""
        self._tools["write_retrieval_set"](self._scratch)
        return self._scratch

    def cases(self) -> list[list[str]]:
        """Each distinct (features, protocol, task)."""
        return list(self.table[["features", "protocol", "task"]].drop_duplicates().to_numpy())

    def rows(self, features: str, protocol: str, task: str) -> pd.DataFrame:
        """SentEval's scores for one case."""
        chosen = (self.table[["features", "protocol", "task"]] == [features, protocol, task]).all(
            axis=1
        )
        return self.table[chosen].drop(columns="seed")

    def compare(self, features: str, protocol: str, task: str) -> pd.DataFrame:
        """The case's rows, with `ours`, the `gap` and the gap `allowed`."""
        rows = self.rows(features, protocol, task)
        data = self.retrieval_data if task == COCO else self.data
        if features == HASHED:
            examples = load_examples(catalogue()[task], data)
            vectors = self.hashed([sentence.split() for sentence in examples.sentences])[None]
            device = probe_device(self._device)
            (outcome,) = evaluate(vectors, examples, PROTOCOLS[protocol], 1111, device)
            ours = {("", metric): value for metric, value in outcome.metrics.items()}
        else:
            places: Any = {"data": data, "cache": self._scratch, "out": self._scratch / "run"}
            layers = rows["layer"].unique()
            found = api.sweep(
                features,
                tasks=task,
                layers=layers,
                protocol=protocol,
                device=self._device,
                **places,
            ).table
            ours = {
                (a, b): value for a, b, value in found[["layers", "metric", "value"]].to_numpy()
            }
        rows["ours"] = [ours[key] for key in zip(rows["layer"], rows["metric"], strict=True)]
        rows["gap"] = (rows["ours"] - rows["value"]).abs().round(4)
        rows[["kind", "allowed"]] = [_tolerance(row) for row in rows.itertuples()]
        return rows.astype({"allowed": float})
