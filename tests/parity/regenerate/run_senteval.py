"""Write expected/senteval.json by running SentEval on the tasks in ../inputs.

Usage: python run_senteval.py CHECKOUTS, where CHECKOUTS/SentEval holds SentEval's source.
"""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from common import INPUTS, importable, read_vectors, rounded, save

# SentEval needs CUDA and libraries of 2018. These edits change none of its arithmetic.
EDITS = {
    ".cuda()": "",
    "torch.device('cuda')": "torch.device('cpu')",
    "torch.cuda.FloatTensor": "torch.FloatTensor",
    "assert torch.cuda.is_available()": "assert True",
    "inspect.getargspec": "inspect.getfullargspec",
    "for s in sent1])": "for s in sent1], dtype=object)",
    "for s in sent2])": "for s in sent2], dtype=object)",
    "= [dico_label[y] for y in mylabels]": "= np.array([dico_label[y] for y in mylabels])",
}
# Until version 0.4.1, torch took the first line to mean the second.
SUMMED_LOSS = {"self.loss_fn.size_average = False": "self.loss_fn.reduction = 'sum'"}

STANDARD = {"nhid": 0, "optim": "adam", "batch_size": 64, "tenacity": 5, "epoch_size": 4}
FAST = {"nhid": 0, "optim": "rmsprop", "batch_size": 128, "tenacity": 3, "epoch_size": 2}
# All but the last two are named as layerprobe's protocols are.
PARAMS = {
    "senteval": {"kfold": 10, "classifier": STANDARD},
    "senteval-fast": {"kfold": 5, "classifier": FAST},
    "senteval-mlp": {"kfold": 10, "classifier": {**STANDARD, "nhid": 50}},
    "perone": {"kfold": 10, "classifier": {**STANDARD, "nhid": 50}},
    "perone-logreg": {"kfold": 10, "classifier": STANDARD},
    "sklearn": {"kfold": 5, "usepytorch": False},
    "sgd": {"classifier": {"nhid": 0, "optim": "sgd,lr=0.1"}},
    "other-seed": {"kfold": 3, "seed": 7, "classifier": FAST},
}
TASKS = {
    "senteval": ["Depth", "MRPC", "SNLI", "SICKRelatedness", "STSBenchmark", "STS13"],
    "senteval-fast": ["Depth", "CR", "MRPC", "SNLI", "SICKEntailment"],
    "senteval-mlp": ["Depth", "WordContent", "SICKEntailment"],
    # On these tasks, the summed loss gives other scores than the mean.
    "perone": ["SICKEntailment"],
    "perone-logreg": ["WordContent", "SICKEntailment"],
    "sklearn": ["Depth", "CR", "MRPC"],
    "sgd": ["Depth"],
    "other-seed": ["CR", "MRPC"],
}

NOISE = 2e-6
"""The relative noise that no score may feel. It is about 30 times float32's rounding error."""
NOISY_RUNS = 3
ALLOWED_CHANGE = 2e-5
"""A fifth of the tests' tolerance. One changed prediction moves an accuracy by far more."""


def run_senteval(checkouts, setting, task, data, batcher):
    """Return SentEval's results for one task."""
    summed = setting.startswith("perone")
    with importable(checkouts / "SentEval", {**EDITS, **SUMMED_LOSS} if summed else EDITS):
        params = {"task_path": str(data), **PARAMS[setting]}
        return import_module("senteval").SE(params, batcher).eval(task)


def flatten(results, prefix=""):
    """Return nested results under keys such as 'all/pearson/mean'."""
    flat = {}
    for key, value in results.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}/")
        else:
            flat[prefix + key] = rounded(value)
    return flat


def scores(checkouts, setting, task, noise=0.0, seed=0):
    """Return the results for the mean of each sentence's word vectors."""
    vectors, rng = read_vectors(INPUTS / "vectors.txt"), np.random.RandomState(seed)

    def batcher(params, batch):
        means = np.array([np.mean([vectors[word] for word in words], axis=0) for words in batch])
        return (means * (1 + noise * rng.standard_normal(means.shape))).astype(np.float32)

    return flatten(run_senteval(checkouts, setting, task, INPUTS / "senteval", batcher))


def stable_scores(checkouts, setting, task):
    """Return the results, or stop if they rest on a near-tie that another CPU could turn."""
    exact = scores(checkouts, setting, task)
    for seed in range(NOISY_RUNS):
        noisy = scores(checkouts, setting, task, NOISE, seed)
        for key, value in exact.items():
            if np.abs(np.subtract(noisy[key], value)).max() > ALLOWED_CHANGE:
                sys.exit(f"Noise changes {key} of {task} under {setting}. Use other inputs.")
    return exact


if __name__ == "__main__":
    cases = {}
    for setting, tasks in TASKS.items():
        for task in tasks:
            results = stable_scores(Path(sys.argv[1]), setting, task)
            cases[f"{setting} {task}"] = {"params": PARAMS[setting], "results": results}
            print(setting, task, flush=True)
    save("senteval", cases)
