"""The client's side of extraction: texts are prepared side by side, and then written in pieces."""

from dataclasses import dataclass, field

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.progress import progress
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import CannotLoad, Work
from layerprobe.extraction.pieces import Piece
from layerprobe.extraction.pipeline import OutputArrays, Overflow
from layerprobe.runner.cluster import duties
from layerprobe.runner.cluster.errand import ClusterError, Errand, Parcel
from layerprobe.runner.cluster.shift import Shift
from layerprobe.store.part import ArrayName

_PIECES_PER_WORKER = 4


@dataclass(eq=False)
class _Text:
    corpus: Corpus
    names: OutputArrays
    key: str
    size: int
    wide: list[ArrayName] = field(default_factory=list)
    """Arrays that have overflowed since it was last prepared."""


def fill(shift: Shift, work: Work) -> None:
    """As `Extractor.fill`. If a text fails, the others are finished before that is raised."""
    extractor, failed = shift.extractor, shift.failed_parts
    texts = [
        _Text(corpus, names, extractor.part(corpus).key, sum(map(len, corpus.rows)) + 1)
        for corpus, names in work
    ]
    waiting = sorted((text for text in texts if text.key not in failed), key=lambda t: -t.size)
    if waiting:
        _create_store(shift)
    # Shards are fixed before the work begins, so they must allow for workers that come later.
    per_piece = sum(text.size for text in texts) / (_PIECES_PER_WORKER * shift.likely_size)
    while waiting:
        _write(shift, _prepare(shift, waiting, per_piece))
        waiting = [text for text in waiting if text.wide and text.key not in failed]
    for text in texts:
        if text.key in failed:
            raise LayerprobeError(failed[text.key])
        part = extractor.part(text.corpus)
        if not (part.summary() and all(map(part.has, text.names))):
            raise ClusterError(
                f"The workers wrote {part.path}, but it is not whole when seen from here. Check "
                "that --cache is the same place on every machine, and run the command again."
            )


def _create_store(shift: Shift) -> None:
    """One worker tries the weights first, so that bad ones fail once and leave no store."""
    errand = Errand(f"loading {shift.extractor.encoder.label}", lambda _: shift.call(duties.load))
    for _, kind, value in shift.run([errand]):
        if kind == "failed":
            raise CannotLoad(value)
        if kind == "done":
            shift.create(value)


def _prepare(shift: Shift, texts: list[_Text], per_piece: float) -> dict[_Text, list[Piece]]:
    def call(errand: Errand) -> duties.Call:
        text = errand.about
        return shift.call(duties.prepare, text.wide, max(1, round(text.size / per_piece)))

    queue = [
        Errand(f"tokenising {text.corpus.title}", call, Parcel((text.corpus, text.names)), text)
        for text in texts
    ]
    pieces = {}
    with progress("Tokenising", len(queue), "texts") as advance:
        for errand, kind, value in shift.run(queue):
            if kind == "failed":
                shift.failed_parts[errand.about.key] = value
            elif kind == "done":
                pieces[errand.about], errand.about.wide = value, []
            advance(kind in ("done", "failed"))
    return pieces


def _write(shift: Shift, pieces: dict[_Text, list[Piece]]) -> None:
    def call(errand: Errand) -> duties.Call:
        text, piece = errand.about
        again = errand.attempts > 0
        return shift.call(duties.write, text.key, text.corpus.pretokenized, piece, again)

    queue = []  # text by text, since a worker keeps one plan
    for text in sorted(pieces, key=lambda text: -text.size):
        title, parcel = f"extracting {text.corpus.title}", Parcel(text.names)
        largest_first = sorted(pieces[text], key=lambda piece: -piece.tokens)
        queue += [Errand(title, call, parcel, (text, piece)) for piece in largest_first]
    if not queue:
        return
    title = next(iter(pieces)).corpus.title if len(pieces) == 1 else f"{len(pieces)} texts"
    total = sum(errand.about[1].tokens for errand in queue)
    with progress(f"Extracting {title}", total, "tokens") as advance:
        for errand, kind, value in shift.run(queue):
            text = errand.about[0]
            if kind == "tokens":
                advance(value)
            elif kind == "failed":
                shift.failed_parts.setdefault(text.key, value)
            elif isinstance(value, Overflow):
                if new := [name for name in value.names if name not in text.wide]:
                    Overflow(new).announce(text.corpus.title)
                text.wide += new
            if text.wide or text.key in shift.failed_parts:
                queue[:] = [each for each in queue if each.about[0] is not text]
