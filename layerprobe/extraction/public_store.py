"""The public `Store` class, through which users read sentence and token vectors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, unknown_choice
from layerprobe.core.files import (
    StoragePath,
    as_storage_path,
    atomic_write,
    local_path,
    preallocate,
)
from layerprobe.core.layer_spec import SENTENCE, list_layers
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.core.mapped import run_and_unmap
from layerprobe.core.messages import logger
from layerprobe.core.value_types import NAMES, PATH, WHOLE_NUMBER
from layerprobe.datasets.catalogue import task_names
from layerprobe.extraction.vectors import pool_parts, vector_count
from layerprobe.keywords import public
from layerprobe.pooling.layers import parse_layers
from layerprobe.pooling.parsing import PoolingOptions
from layerprobe.pooling.span_variants import over_spans
from layerprobe.pooling.variants import parse_variants
from layerprobe.store.cache import using_store
from layerprobe.store.describe import describe_store
from layerprobe.store.part import ArrayName, Part
from layerprobe.store.root import parts_of, read_header


class Sentence(NamedTuple):
    """One input row's words and tokens, with the tokens' vectors at one layer."""

    text: str
    words: list[str]
    tokens: list[str]
    token_word: NDArray[Any]
    """For each token, the index of its word in `words`, or -1."""
    special: NDArray[np.bool_]
    """For each token, whether the tokeniser added it, as it does [CLS]."""
    values: NDArray[Any]
    """(tokens, width), in the stored dtype."""


class Store:
    """An encoder's stored activations, from `extract` or `open_store`.

    Every read is checked: missing or damaged data is an error. Print it to see its parts, one for
    each text that was extracted. `path` is its folder or URL.
    """

    @public(path=PATH)
    def __init__(
        self, path: str | StoragePath, _extracted: dict[Part, list[str]] | None = None
    ) -> None:
        self.path = as_storage_path(path)
        self._header = read_header(self.path)
        self._extracted = _extracted or {}  # the parts and layers that `extract` was asked for
        self._parts: dict[str, Part] = {}

    @public(tasks=NAMES)
    def pool(
        self,
        layers: CommaList,
        pooling: str | None = None,
        *,
        tasks: CommaList | None = None,
        special_tokens: str = "keep",
        word_counts: str | Path | None = None,
        out: str | Path | None = None,
    ) -> NDArray[np.float32]:
        """Return one variant's sentence vectors.

        Args:
            layers: One layer, such as 6 or -1, or one combination, such as "concat:all".
            pooling: One pooling, such as "mean" or "mean+max". By default, the encoder's own,
                over a table's spans if it has them.
            tasks: Which parts to read: tasks, text files or ids, as `print(store)` lists them. It
                may be left out if the store has one part, or if it came from `extract`.
            special_tokens: "keep" or "drop" tokens such as [CLS].
            word_counts: A file of `word count` lines for SIF pooling.
            out: A .npy file into which to stream the vectors, if they may not fit in memory.

        Returns:
            A float32 array of shape (rows, width), in the input's order and task after task. Under
            "/span", a row's two spans follow each other. With `out`, it is a memory map of that
            file.

        Raises:
            LayerprobeError: If the store lacks a layer or some rows. A sweep stores only the rows
                that it uses, and `extract` stores them all.

        Example:
            >>> store.pool("avg:1+6", "mean")
        """
        options = PoolingOptions(special_tokens, word_counts)
        parts = self._select(tasks)
        if out is not None and (Path(out).suffix != ".npy" or Path(out).is_dir()):
            raise LayerprobeError(f"--out is '{out}'. Name a .npy file, such as vectors.npy.")
        asked = [layer for layers in self._extracted.values() for layer in layers]
        stored = asked or self._stored_layers(parts)
        variants = parse_variants(layers, pooling, self._header.anatomy, options, stored)
        if len(variants) != 1 or not variants[0].pooled_layers:
            raise LayerprobeError(
                f"pool writes one variant, but these layers and poolings give {len(variants)}. "
                f"Name one stored layer ({list_layers(dict.fromkeys(stored))}) or a combination "
                "such as concat:all, and one pooling such as mean or mean+max."
            )
        if pooling is None and variants[0].pooling.poolers and all(map(Part.spans, parts)):
            variants = [over_spans(variants[0])]
            logger.warning(
                "These rows have spans, which are pooled. For whole texts, name a pooling."
            )
        choice = variants[0].choice
        if variants[0].mixed:
            raise LayerprobeError(
                f"{choice.label} is trained together with a probe, so only a sweep can give it. "
                "Use avg: or concat: here."
            )
        if "all" in str(layers).lower() and not {*self._header.anatomy.main_layers} <= {*stored}:
            logger.warning(
                f"Not every layer is stored, so this uses {list_layers(choice.layers)} only."
            )
        if not self._extracted:  # or `extract` has just said so
            for part in parts:
                for text_warning in part.text_warnings():
                    logger.warning(f"{', '.join(part.names())}: {text_warning}.")
        shape = (sum(vector_count(part, variants[0]) for part in parts), variants[0].width)
        fill = partial(pool_parts, parts, variants[0])
        with using_store(self.path):
            if out is None:
                return fill(np.empty(shape, np.float32))
            _write_npy(local_path(out), shape, fill)
        saved: NDArray[np.float32] = np.load(local_path(out), mmap_mode="r")
        return saved

    @public(row=WHOLE_NUMBER, layer=NAMES, tasks=NAMES)
    def sentence(self, row: int, layer: str | int, *, tasks: str | None = None) -> Sentence:
        """Return one input row's tokens, with their vectors at one layer.

        Args:
            row: The row's number in the input, counted from 0.
            layer: A layer or attention head whose tokens are stored.
            tasks: Which part to read, as for `pool`.

        Returns:
            A named tuple of `text`, `words`, `tokens`, `token_word`, `special` and `values`, whose
            shape is (tokens, width).

        Example:
            >>> store.sentence(0, layer=3).tokens
            ['[CLS]', 'owls', 'hunt', '.', '[SEP]']
        """
        parts = self._select(tasks)
        choices = parse_layers(layer, self._header.anatomy)
        if len(parts) != 1 or len(choices) != 1 or len(choices[0].layers) != 1:
            raise LayerprobeError("sentence() reads one layer of one task. Name just one of each.")
        part, rows = parts[0], parts[0].index("rows")
        name, head = self._header.anatomy.locate(choices[0].layers[0])
        array = part.array(ArrayName(name))
        if array is None:
            raise LayerprobeError(
                f"{self.path} has no tokens for layer {layer}. Extract it with --keep tokens."
            )
        if (axis := array.layout.axis) == SENTENCE:
            raise LayerprobeError(
                f"Layer {layer} has one vector per sentence. Use pool({layer!r})."
            )
        if not -len(rows) <= row < len(rows):
            raise LayerprobeError(f"There is no row {row}. Rows run from 0 to {len(rows) - 1}.")
        spans, strings = {}, {}
        for kind in ("words", axis):
            spans[kind] = slice(*part.index(f"{kind}/offsets")[rows[row] : rows[row] + 2].tolist())
            ids = part.index(f"{kind}/ids")[spans[kind]]
            strings[kind] = part.index(f"{kind}/vocabulary")[ids].tolist()
        values = array.read(spans[axis].start, spans[axis].stop)
        if head is not None:
            values = np.hsplit(values, self._header.anatomy.head_count(name))[head]
        return Sentence(
            str(part.index("text")[rows[row]]),
            strings["words"],
            strings[axis],
            part.index(f"{axis}/word")[spans[axis]].copy(),
            part.index(f"{axis}/special")[spans[axis]].copy(),
            values.copy(),
        )

    def verify(self) -> list[str]:
        """Read every byte of the store against its checksums.

        Returns:
            A sentence for each piece that is missing or damaged; an empty list if all is whole.

        Example:
            >>> assert not store.verify()
        """
        return [problem for part in parts_of(self.path) for problem in part.damage()]

    def __str__(self) -> str:
        return describe_store(self.path, self._header)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def _select(self, tasks: CommaList | None) -> list[Part]:
        """Return the parts that `tasks` names, or the obvious ones if it is None.

        A part with only the rows that a sweep used stands for the whole text, which must be stored.
        """
        if tasks is None and self._extracted:
            return list(self._extracted)
        parts = {part.key: self._parts.setdefault(part.key, part) for part in parts_of(self.path)}
        names: defaultdict[str, list[str]] = defaultdict(list)  # of each whole text, by its key
        aliases: defaultdict[str, list[str]] = defaultdict(list)  # those of its selections
        for key, part in parts.items():
            own, wholes = part.names(), part.whole_texts()
            is_whole = not wholes or len(wholes) < len(own)
            if is_whole:
                names[key] += [name for name in own if name not in wholes]
            for name, whole in wholes.items():
                names[whole.key].append(whole.name)
                aliases[whole.key] += [name] if is_whole else [name, key]
        listing = "".join(f"\n  {part.title()}" for part in parts.values())

        def stored(key: str) -> Part:
            if key not in parts:
                raise LayerprobeError(
                    f"{self.path} has only the rows of {names[key][0]} that a sweep used. To get "
                    "every row, run `layerprobe extract` with that sweep's encoder, options and "
                    f"tasks, and --out {self.path}."
                )
            return parts[key]

        if tasks is None:
            if len(names) != 1:
                raise LayerprobeError(
                    f"{self.path} has {len(parts)} parts. Choose with --tasks:{listing}"
                )
            return list(map(stored, names))

        def called(name: str) -> list[str]:
            """Return the texts with this name or id; failing that, subsamples of the task."""
            labels = [(k, label.lower()) for k in names for label in (k, *names[k], *aliases[k])]
            exact = [key for key, label in labels if label == name.lower()]
            limited = [key for key, label in labels if label.startswith(f"{name.lower()}@limit=")]
            return list(dict.fromkeys(exact or limited))

        chosen = []
        for entry in parse_list(tasks, "tasks"):
            entry = entry if called(entry) else Path(entry).name  # a task's file, by its path
            for name in [entry] if called(entry) else task_names(entry) or [entry]:
                found = called(name)
                if not found:
                    every = [name for of_text in names.values() for name in dict.fromkeys(of_text)]
                    raise unknown_choice(
                        "part", name, every, "Extract it first if it is not among them."
                    )
                if len(found) > 1:
                    raise LayerprobeError(
                        f"{len(found)} different texts in {self.path} are called {name}. "
                        f"Give --tasks the id of one:{listing}"
                    )
                chosen.append(stored(found[0]))
                if all("@limit=" in label for label in names[found[0]]):
                    logger.warning(f"This is a subsample: {chosen[-1].title()}")
        return chosen

    def _stored_layers(self, parts: Sequence[Part]) -> list[str]:
        """Return the layers of these parts, and those that a sweep stored for some of their rows.

        With the latter, "all" leaves out no layer that was swept: one that lacks rows is an error.
        """
        keys = {part.key for part in parts}
        selections = [
            part
            for part in self._parts.values()
            if any(whole.key in keys for whole in part.whole_texts().values())
        ]
        return [name.layer for part in [*parts, *selections] for name in part.array_names()]


def _write_npy(
    path: Path, shape: tuple[int, int], fill: Callable[[NDArray[np.float32]], object]
) -> None:
    """Write a float32 .npy file, whole or not at all, by letting `fill` fill a memory map."""

    def write(temporary: Path) -> None:
        vectors = np.lib.format.open_memmap(temporary, "w+", np.float32, shape)
        preallocate(temporary)
        fill(vectors)

    try:
        with atomic_write(path) as temporary:
            run_and_unmap(partial(write, temporary))
    except PermissionError as error:
        if error.filename2 is None:  # it is not the rename that failed
            raise
        raise LayerprobeError(
            f"Cannot replace {path}: {error.strerror}. If it is in use, as it is while the array "
            "from an earlier pool(out=...) exists, close it or delete that array. Or choose "
            "another file."
        ) from error
