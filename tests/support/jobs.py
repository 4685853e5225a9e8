"""One sweep for each feature that has device code, on generated data and random weights."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.support.chats import TEMPLATES, chat_rows, chat_tokenizer
from tests.support.models import generated_sentences, save_transformer, word_piece_tokenizer
from tests.support.search import generated_search, save_beir
from tests.support.user_data import reviews, save_treebank

Keywords = dict[str, Any]


class Inputs:
    """Writes the models and the data of the jobs.

    Args:
        folder: Where they go.
        rows: The examples in each task.
        shape: The models' settings, such as `hidden_size`.
    """

    def __init__(self, folder: Path, rows: int, shape: Keywords) -> None:
        self.folder, self.rows = folder, rows
        self.reviews = [{"text": text, "label": label} for text, label, _ in reviews(rows)]
        words = word_piece_tokenizer(generated_sentences(1000) + [r["text"] for r in self.reviews])
        self.bert = save_transformer(folder / "bert", "bert", words, **shape)
        chats = chat_tokenizer(TEMPLATES["qwen"])
        self.llama = save_transformer(folder / "llama", "llama", chats, **shape)

    def table(self, name: str, rows: list[Keywords]) -> str:
        """Save rows with a fixed split, and return the file's name."""
        splits = ["train", "train", "train", "dev", "test"]
        lines = [json.dumps(row | {"split": splits[i % 5]}) + "\n" for i, row in enumerate(rows)]
        path = self.folder / f"{name}.jsonl"
        path.write_text("".join(lines))
        return str(path)


def _classes(inputs: Inputs) -> Keywords:
    return {"encoders": inputs.bert, "tasks": inputs.table("classes", inputs.reviews)}


def _controls(inputs: Inputs) -> Keywords:
    return _classes(inputs) | {"controls": "all", "seeds": 2, "layers": -1}


def _transfer(inputs: Inputs) -> Keywords:
    rows = [row | {"text": f"{row['text']} again"} for row in inputs.reviews]
    return _classes(inputs) | {"test_on": inputs.table("target", rows), "protocol": "mean-diff"}


def _windows(inputs: Inputs) -> Keywords:
    return _classes(inputs) | {"options": {"long": "windows", "max_length": 8}}


def _heads(inputs: Inputs) -> Keywords:
    return _classes(inputs) | {"encoders": inputs.llama, "layers": "1.head*"}


def _multilabel(inputs: Inputs) -> Keywords:
    rows = [
        {"text": row["text"], "label": [row["label"], "long" if len(row["text"]) > 36 else "short"]}
        for row in inputs.reviews
    ]
    return {"encoders": inputs.bert, "tasks": inputs.table("labels", rows) + "@kind=multilabel"}


def _spans(inputs: Inputs) -> Keywords:
    rows = [row | {"span": [0, 6]} for row in inputs.reviews]
    return {"encoders": inputs.bert, "tasks": inputs.table("spans", rows), "pooling": "mean/span"}


def _conversations(inputs: Inputs) -> Keywords:
    tasks = inputs.table("chats", chat_rows(inputs.rows))
    return {"encoders": inputs.llama, "tasks": tasks, "pooling": "mean/assistant"}


def _words(inputs: Inputs) -> Keywords:
    sizes = {"train": inputs.rows // 2, "dev": inputs.rows // 4, "test": inputs.rows // 4}
    treebank = save_treebank(inputs.folder / "treebank", sizes)
    tasks = f"{treebank}@target=upos+distance+depth"
    return {"encoders": inputs.bert, "tasks": tasks, "layers": -1}


def _search(inputs: Inputs) -> Keywords:
    folder = save_beir(inputs.folder / "search", *generated_search(inputs.rows // 2, inputs.rows))
    return {"encoders": inputs.bert, "tasks": str(folder), "pooling": "mean,mean/whiten"}


def _similarity(inputs: Inputs) -> Keywords:
    texts = [row["text"] for row in inputs.reviews]
    rows = [
        {"text": text, "text2": texts[i - 1 - i % 3], "score": i % 3 // 2 + i % 7 / 10}
        for i, text in enumerate(texts)
    ]
    return {"encoders": inputs.bert, "tasks": inputs.table("pairs", rows) + "@kind=similarity"}


JOBS: dict[str, Callable[[Inputs], Keywords]] = {
    "logistic": _classes,
    "controls": _controls,
    "transfer": _transfer,
    "windows": _windows,
    "heads": _heads,
    "multilabel": _multilabel,
    "spans": _spans,
    "conversations": _conversations,
    "words": _words,
    "search": _search,
    "similarity": _similarity,
}
"""Each writes its data, and returns its keywords for `sweep`."""
