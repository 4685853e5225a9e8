"""Coordinates an extraction: issues its calls to an executor, and retries until it is complete.

1. One call loads the weights, and the store is created.
2. A call for each text tokenises it, declares its arrays and cuts their missing shards into pieces.
   If that gives a single piece, as it always does in one process, the same call writes it.
3. Otherwise a call for each piece writes that piece.
4. A text whose arrays are then still not whole goes back to step 2.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from layerprobe.core.messages import logger
from layerprobe.core.progress import progress
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import CorpusPlan, make_plan
from layerprobe.extraction.executor import Call, Executor, Failure
from layerprobe.extraction.extractor import Extractor, Work
from layerprobe.extraction.failures import CannotLoad, TextsFailed
from layerprobe.extraction.pieces import Piece, declare_arrays
from layerprobe.extraction.pipeline import Float16Overflow, OutputArrays, fill_shards
from layerprobe.store.index import write_index
from layerprobe.store.part import ArrayName, Part
from layerprobe.store.root import Header, part_at

_PIECES_PER_WORKER = 4
# Shards are fixed before the work begins, so they must allow for workers that join later.
_LARGE_CLUSTER = 64
_MAX_ATTEMPTS = 4


def fill_store(executor: Executor, work: Work) -> None:
    """Make the arrays of `work` whole, computing only the batches that missing shards need.

    Raises `CannotLoad`, or `TextsFailed` once the other texts are finished.
    """
    if not work:
        return
    _create_store(executor, {name.layer for _, names in work for name in names})
    texts = [_Text(corpus, names, executor.extractor.part(corpus)) for corpus, names in work]
    _Filling(executor, texts).run()
    if reasons := {text.part.key: text.failure for text in texts if text.failure}:
        raise TextsFailed(reasons)


def repair_arrays(executor: Executor, corpus: Corpus, names: OutputArrays) -> None:
    """Recompute the damaged shards of those arrays among `names` that vectors are read from.

    Arrays that were never begun are left out, as are a layer's tokens if it is read pooled.
    """
    begun = set(executor.extractor.part(corpus).array_names())
    pooled = [name for name in names if name.pooling and not corpus.by_word]
    pooled_on_read = {name.layer for name in pooled if name not in begun}
    unread_tokens = {ArrayName(name.layer) for name in pooled if name.layer not in pooled_on_read}
    read = {name: names[name] for name in names if name in begun - unread_tokens}
    fill_store(executor, [(corpus, read)])


def _create_store(executor: Executor, layers: Collection[str]) -> None:
    """Load the weights once before anything is written, so that bad ones leave no store."""
    call = Call("load", executor.extractor.encoder.label, _load, layers)
    ((_, header),) = executor.run(deque([call]))
    if isinstance(header, Failure):
        raise CannotLoad(header.reason)
    executor.extractor.create_store(header, loaded_here=not executor.remote)


@dataclass(eq=False)
class _Text:
    """A text to extract, and how far it has got."""

    corpus: Corpus
    names: OutputArrays
    part: Part
    overflowed: set[ArrayName] = field(default_factory=set)
    """The arrays that need float32."""
    unfinished_calls: int = 0
    attempts: int = 0
    """How often it has been begun since an array last overflowed."""
    failure: str | None = None


class _Filling:
    """Issues the calls that extract some texts, and acts on their results."""

    def __init__(self, executor: Executor, texts: Sequence[_Text]) -> None:
        self._executor = executor
        self._calls: deque[Call] = deque()
        # Each unfinished call's text, and how many of its characters the call stands for.
        self._issued: dict[Call, tuple[_Text, float]] = {}
        self._characters = {text: sum(map(len, text.corpus.rows)) + 1 for text in texts}
        self._total = sum(self._characters.values())
        self._pieces_in_all = 1
        if executor.remote:
            workers = executor.extractor.settings.workers
            workers = workers or max(executor.worker_count(), _LARGE_CLUSTER)
            self._pieces_in_all = _PIECES_PER_WORKER * workers
            texts = sorted(texts, key=lambda text: -self._characters[text])
        for text in texts:
            self._begin(text, self._characters[text])

    def run(self) -> None:
        """Run the calls until every text is whole or has failed."""
        title = f"Extracting with {self._executor.extractor.encoder.label}"
        with (
            # In one process, each text has a finer bar of its own.
            progress(title, self._total, "characters", show=self._executor.remote) as advance,
            closing(self._executor.run(self._calls)) as results,
        ):
            for call, result in results:
                self._take(call, result, advance)

    def _take(self, call: Call, result: Any, advance: Callable[[float], None]) -> None:
        text, characters = self._issued.pop(call)
        text.unfinished_calls -= 1
        if isinstance(result, list):
            self._write_pieces(text, result, characters)
            return
        advance(characters)
        if isinstance(result, Failure):
            text.failure = text.failure or result.reason
        elif isinstance(result, Float16Overflow) and not text.overflowed.issuperset(result.names):
            _announce(text.corpus, [name for name in result.names if name not in text.overflowed])
            text.overflowed.update(result.names)
            text.attempts = 0
        if text.unfinished_calls or text.failure:
            return
        if text.part.summary() and all(map(text.part.has, text.names)):
            return
        # An array has overflowed, or another run has declared it again with other shards.
        if text.attempts < _MAX_ATTEMPTS:
            self._begin(text, 0)
        else:
            text.failure = (
                f"{text.part.path} was written, but is not whole. Check that --cache is the same "
                "place on every machine and that nothing else changes it, then run the command "
                "again."
            )

    def _begin(self, text: _Text, characters: float) -> None:
        text.attempts += 1
        count = max(1, round(self._pieces_in_all * self._characters[text] / self._total))
        function = partial(_begin_text, overflowed=frozenset(text.overflowed), piece_count=count)
        call = Call("begin", text.corpus.title, function, (text.corpus, text.names), _tokenize)
        self._issue(call, text, characters)

    def _write_pieces(self, text: _Text, pieces: Sequence[Piece], characters: float) -> None:
        tokens = sum(piece.tokens for piece in pieces) or 1
        for piece in sorted(pieces, key=lambda piece: -piece.tokens):
            function = partial(
                _write_piece, key=text.part.key, pretokenized=text.corpus.pretokenized, piece=piece
            )
            call = Call("extract", text.corpus.title, function, text.names)
            self._issue(call, text, characters * piece.tokens / tokens)

    def _issue(self, call: Call, text: _Text, characters: float) -> None:
        text.unfinished_calls += 1
        self._issued[call] = text, characters
        self._calls.append(call)


def _announce(corpus: Corpus, overflowed: Sequence[ArrayName]) -> None:
    layers = ", ".join(dict.fromkeys(name.layer for name in overflowed))
    logger.warning(
        f"{corpus.title}: layer {layers} overflows float16; writing it again as float32."
    )


# The functions of the calls, which may run on a worker.


def _load(extractor: Extractor, layers: Collection[str]) -> Header:
    extractor.require_layers(layers)
    return extractor.load()


def _tokenize(
    extractor: Extractor, text: tuple[Corpus, OutputArrays]
) -> tuple[Corpus, OutputArrays, CorpusPlan]:
    corpus, names = text
    extractor.require_layers(name.layer for name in names)
    return corpus, names, make_plan(corpus, extractor.encoder)


def _begin_text(
    extractor: Extractor,
    text: tuple[Corpus, OutputArrays, CorpusPlan],
    overflowed: Collection[ArrayName],
    piece_count: int,
) -> list[Piece] | None:
    """Write a text's index and declare its arrays. Return its pieces, or write the only one."""
    corpus, names, plan = text
    encoder, part = extractor.encoder, extractor.part(corpus)
    extractor.declare_part(part, plan, corpus)
    with ThreadPoolExecutor(1) as thread:
        writing_index = thread.submit(_write_missing_index, part, plan)
        while True:
            pieces = declare_arrays(
                part, plan, encoder, names, extractor.settings.dtype, overflowed, piece_count
            )
            try:
                if len(pieces) == 1:
                    fill_shards(part, plan, encoder, names, pieces[0].shards, corpus.title)
                break
            except Float16Overflow as overflow:  # with no other writer, it can go on at once
                _announce(corpus, overflow.names)
                overflowed = overflow.names
        writing_index.result()
    return pieces if len(pieces) > 1 else None


def _write_missing_index(part: Part, plan: CorpusPlan) -> None:
    if part.index_damage():
        write_index(part.path, plan.text, plan.rows, plan.axes)


def _write_piece(
    extractor: Extractor, names: OutputArrays, key: str, pretokenized: bool, piece: Piece
) -> Float16Overflow | None:
    """Write what is left of a piece of the part `key`, or return the overflow that stopped it."""
    extractor.require_layers(name.layer for name in names)
    part, plan = part_at(extractor.path, key), extractor.stored_plan(key, pretokenized)
    try:
        fill_shards(part, plan, extractor.encoder, names, piece.unfinished_shards(part), key)
    except Float16Overflow as overflow:
        return Float16Overflow(overflow.names)  # without the traceback, which holds a batch
    return None
