"""The tokens a second that the host can feed to a model and store, stage by stage.

The encoder has BERT's tokeniser and 13 layers of width 768, which are all one table of embeddings.
The stages are:

tokenise: from texts to ids, words and the word of each token.
tokenise and plan: that, with deduplicating, sorting and counting. No batch starts before its end.
batch: cutting the plan into batches.
hook: running the batches, to rounded or pooled values on the host. A GPU does its arithmetic.
write: storing those values, and the text's index.
whole: all that `extract` does once the model is loaded.
whole (narrow): the same at width 8 in a GPU's batches, which leaves only the host's own work.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from benchmarks import harness
from layerprobe.core.cuda import to_device
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.ragged import Tokenized
from layerprobe.encoders.base import Batch, Encoder, Forward, Network, manual_taps
from layerprobe.encoders.huggingface.tokens import SubwordTokenizer
from layerprobe.extraction.batching import MAX_DEVICE_TOKENS
from layerprobe.extraction.compute import BatchOutputs, BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import CorpusPlan, make_plan
from layerprobe.extraction.pipeline import OutputArrays, batches_of, layout_for
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.pooler import Pooler
from layerprobe.store.index import write_index
from layerprobe.store.part import ArrayName, Part
from layerprobe.store.writer import ShardWriter
from tests.support.models import generated_sentences, word_piece_tokenizer

BERT = "google-bert/bert-base-uncased"
LAYERS = [str(number) for number in range(13)]
WIDTH, NARROW_WIDTH, LIMIT = 768, 8, 512
REAL_TEXT = (
    "MR/rt-polarity.pos",
    "MR/rt-polarity.neg",
    "SUBJ/subj.objective",
    "SUBJ/subj.subjective",
)
# The later stages take one sentence in so many. Each token's layers are 20 kB to store, and pooling
# them takes a CPU far longer than tokenising does.
STEP_WITH_TOKENS, STEP_POOLED_ON_CPU = 10, 5


class LookupNetwork(Network):
    """Gives every layer the tokens' embeddings."""

    padding = "packed"

    def __init__(self, table: torch.Tensor, batch_tokens: int) -> None:
        self.device, self.taps = table.device, manual_taps(LAYERS)
        self.cpu_batch_tokens, self._table = batch_tokens, table

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        return self._run

    def _run(self, batch: Batch) -> None:
        values = self._table.index_select(0, to_device(batch.ids, self.device))
        for tap in self.taps.values():
            tap.module(values)


class LookupEncoder(Encoder):
    """A Hugging Face tokeniser with a `LookupNetwork`."""

    def __init__(self, tokenizer: Any, table: torch.Tensor, batch_tokens: int = 2048) -> None:
        self.label, self.identity = "lookup", {"family": "lookup"}
        self._tokenize, self._width = SubwordTokenizer(tokenizer, LIMIT), table.shape[1]
        self._network = LookupNetwork(table, batch_tokens)

    @property
    def layer_spec(self) -> LayerSpec:
        return LayerSpec(dict.fromkeys(LAYERS, self._width))

    @property
    def networks(self) -> Sequence[Network]:
        return [self._network]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        return self._tokenize(texts)


def sentences(count: int) -> tuple[list[str], str]:
    """Distinct sentences of MR and SUBJ if the test data has enough, or else generated ones."""
    folder = Path(os.environ.get("LAYERPROBE_TEST_DATA", "")) / "data/senteval/downstream"
    if folder.is_dir():
        lines = "\n".join((folder / name).read_text("latin-1") for name in REAL_TEXT).split("\n")
        distinct = list(dict.fromkeys(" ".join(line.split()) for line in lines if line))
        if count <= len(distinct):
            return distinct[:count], "MR and SUBJ"
    return generated_sentences(count), "generated"


def fresh(text: list[str]) -> list[str]:
    """Copy the strings, since Python keeps each one's hash and UTF-8 once they are asked for."""
    return [line.encode().decode() for line in text]


def planned(encoder: Encoder, text: list[str]) -> CorpusPlan:
    plan = make_plan(Corpus.of_text(text, True), encoder)
    plan.summary()
    return plan


@torch.inference_mode()
def run_batches(plan: CorpusPlan, encoder: Encoder, names: OutputArrays) -> Iterator[BatchOutputs]:
    runner = BatchRunner(encoder.networks[0], plan, encoder.layer_spec, stateful=False)
    wanted = {name: OutputSpec("float16", pooler) for name, pooler in names.items()}
    for start, stop in pairwise(batches_of(plan, encoder, names).tolist()):
        yield from runner.run(start, stop, wanted)


def write(
    plan: CorpusPlan, encoder: Encoder, names: OutputArrays, batches: list[BatchOutputs], out: Path
) -> None:
    """Write the index and the batches' values, on one thread."""
    part = Part(out)
    write_index(part.path, plan.text, plan.rows, plan.axes)
    with ExitStack() as stack:
        writers = {}
        for name, pooler in names.items():
            layout = layout_for(plan, encoder.layer_spec, name.layer, pooler, "float16")
            writer = ShardWriter(part.create_array(name, layout), range(layout.shards))
            writers[name] = stack.enter_context(closing(writer))
        for batch in batches:
            values = batch.outputs.wait()
            for name, writer in writers.items():
                start = plan.edges[writer.array.layout.axis][batch.start]
                writer.write(int(start), values[name].numpy())


class Stages:
    """Times the stages. Each timing of a text has a tokeniser and strings that are new."""

    def __init__(self, bench: harness.Bench, tokenizer: Any) -> None:
        self._bench, self._tokenizer = bench, tokenizer
        self._table = torch.randn(len(tokenizer), WIDTH, device=bench.device)
        self.tokens: dict[str, int] = {}
        """How many tokens each timing stands for."""

    def _time(self, name: str, tokens: int, work: Callable[[Path], Any]) -> Any:
        self.tokens[name] = tokens
        return self._bench.time(name, work, None)

    def _encoder(self) -> Encoder:
        return LookupEncoder(self._tokenizer, self._table)

    def tokenising(self, text: list[str]) -> None:
        """Time tokenising and planning, and the Rust tokeniser, whose ids must be the same."""
        backend = Tokenizer.from_str(self._tokenizer.backend_tokenizer.to_str())
        backend.enable_truncation(LIMIT)
        copy = fresh(text)
        encodings = self._bench.time("encode_batch", lambda _: backend.encode_batch(copy), None)
        expected = {line: encoding.ids for line, encoding in zip(text, encodings, strict=True)}
        tokens = self.tokens["encode_batch"] = sum(map(len, encodings))
        del encodings

        encoder, copy = self._encoder(), fresh(text)
        self._time("tokenise", tokens, lambda _: encoder.tokenize(copy, True))
        encoder, copy = self._encoder(), fresh(text)
        plan = self._time("tokenise and plan", tokens, lambda _: planned(encoder, copy))
        found = np.split(plan.tokenized.tokens.ids, plan.offsets[1:-1])
        pairs = zip(plan.text, found, strict=True)
        differing = sum(ids.tolist() != expected[line] for line, ids in pairs)
        self._bench.agree("sentences whose ids differ", differing, 0)
        self._bench.facts |= {"tokens": tokens, "word types": len(plan.tokenized.words.vocabulary)}

        narrow = self._table[:, :NARROW_WIDTH].contiguous()
        encoder = LookupEncoder(self._tokenizer, narrow, MAX_DEVICE_TOKENS)
        self._time("whole (narrow)", tokens, self._extraction(encoder, text, "pooled"))

    def storing(self, text: list[str], keep: str) -> None:
        """Time the stages that follow planning, and the whole, with `keep` as in `--keep`."""
        encoder = self._encoder()
        plan = planned(encoder, text)
        tokens = int(plan.offsets[-1])
        names: OutputArrays = {ArrayName(layer): None for layer in LAYERS}
        if keep == "pooled":
            names = {ArrayName(layer, "mean"): Pooler("mean") for layer in LAYERS}
        self._time(f"batch ({keep})", tokens, lambda _: batches_of(plan, encoder, names))
        # The outputs are dropped as they come, so that their memory is reused, as in a real run.
        outputs = (batch.outputs for batch in run_batches(plan, encoder, names))
        self._time(f"hook ({keep})", tokens, lambda _: sum(len(copy.wait()) for copy in outputs))
        batches = list(run_batches(plan, encoder, names))
        self._time(f"write ({keep})", tokens, partial(write, plan, encoder, names, batches))
        del batches
        self._time(f"whole ({keep})", tokens, self._extraction(self._encoder(), text, keep))

    def _extraction(self, encoder: Encoder, text: list[str], keep: str) -> Callable[[Path], Any]:
        settings = Settings(device=str(self._bench.device), keep=keep)
        return partial(harness.extract, encoder, fresh(text), settings)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--offline", action="store_true", help="build a tokeniser of BERT's kind from the text"
    )
    arguments = parser.parse_args()
    rounds, arguments.repeats = arguments.repeats, 1  # so that the stages take turns
    with harness.bench("host", arguments) as bench:
        text, source = sentences(bench.size(16_000, 50_000))
        if arguments.offline:
            tokenizer = word_piece_tokenizer(text)
        else:
            tokenizer = AutoTokenizer.from_pretrained(BERT)
        bench.facts |= {
            "tokeniser": "built from the text" if arguments.offline else BERT,
            "text": source,
            "sentences": len(text),
        }
        stages = Stages(bench, tokenizer)
        for _ in range(rounds):
            stages.tokenising(text)
            stages.storing(text if bench.on_gpu else text[::STEP_POOLED_ON_CPU], "pooled")
            stages.storing(text[::STEP_WITH_TOKENS], "tokens")
        bench.compare("tokenise", "encode_batch")
        bench.compare("tokenise and plan", "encode_batch")
        bench.facts["tokens a second"] = {
            name: round(tokens / max(bench.timings[name]["seconds"], 1e-4))
            for name, tokens in stages.tokens.items()
        }


if __name__ == "__main__":
    main()
