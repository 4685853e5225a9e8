"""Write the expected vectors of ELMo, InferSent and p-mean by running their authors' code.

Usage: python run_encoders.py CHECKOUTS, where CHECKOUTS holds the folders InferSent and
arxiv2018-xling-sentence-embeddings. AllenNLP must be installed.
"""

import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from common import INPUTS, importable, read_vectors, rounded, save

# Today's NumPy refuses ragged arrays, and today's torch refuses reversed ones.
INFERSENT_EDITS = {
    "np.array(sentences)[idx_sort]": "[sentences[i] for i in idx_sort]",
    "np.sort(sent_len)[::-1]": "np.sort(sent_len)[::-1].copy()",
}


@torch.no_grad()
def run_elmo(options, weights, sentences):
    """Return (3 layers, words, width) for each sentence, from a zero state and a carried one."""
    # AllenNLP imports these for other features. transformers must not see them, so it goes first.
    import_module("transformers.models.bert.modeling_bert")
    for name in ("torchvision", "torchvision.ops", "torchvision.ops.boxes"):
        sys.modules[name] = MagicMock()
    sys.modules["allennlp.common.push_to_hf"] = MagicMock()
    elmo = import_module("allennlp.modules.elmo")
    cases = {"zero": [], "carry": []}
    for state, outputs in cases.items():
        bilm = elmo._ElmoBiLm(str(options), str(weights)).eval()
        for sentence in sentences:
            if state == "zero":
                bilm._elmo_lstm.reset_states()
            layers = bilm(elmo.batch_to_ids([sentence.split()]))["activations"]
            outputs.append(rounded(torch.stack(layers)[:, 0, 1:-1].numpy()))
    return cases


def run_infersent(checkouts, weights, vectors, sentences):
    """Return (sentences, width) for each version and batch size."""
    state, cases = torch.load(weights, weights_only=True), {}
    config = {
        "word_emb_dim": state["enc_lstm.weight_ih_l0"].shape[1],
        "enc_lstm_dim": state["enc_lstm.weight_hh_l0"].shape[1],
        "pool_type": "max",
        "dpout_model": 0.0,
        "bsize": 64,
    }
    with importable(checkouts / "InferSent", INFERSENT_EDITS):
        for version in (1, 2):
            model = import_module("models").InferSent({**config, "version": version})
            model.load_state_dict(state)
            model.set_w2v_path(vectors)
            model.build_vocab(sentences, tokenize=False)
            for size in (1, 64):
                found = model.encode(sentences, bsize=size, tokenize=False)
                cases[f"version={version},bsize={size}"] = rounded(found)
    return cases


def run_pmean(checkouts, vectors, sentences):
    """Return (sentences, 4 x width): the mean, maximum, minimum and cubic mean."""
    table = read_vectors(vectors)
    width = len(next(iter(table.values())))
    embeddings = SimpleNamespace(vectors=table, embeddings_dimensionality=width)
    with importable(checkouts / "arxiv2018-xling-sentence-embeddings/model", {}):
        embed = import_module("sentence_embeddings").get_sentence_embedding
        means = ["mean", "max", "min", "p_mean_3"]
        return {"output": rounded([embed(line.split(), embeddings, means) for line in sentences])}


if __name__ == "__main__":
    checkouts, vectors = Path(sys.argv[1]), INPUTS / "vectors.txt"
    sentences = (INPUTS / "sentences.txt").read_text("utf-8").splitlines()
    save("pmean", run_pmean(checkouts, vectors, sentences))
    save("infersent", run_infersent(checkouts, INPUTS / "infersent.pkl", vectors, sentences))
    save("elmo", run_elmo(INPUTS / "elmo/options.json", INPUTS / "elmo/weights.hdf5", sentences))
