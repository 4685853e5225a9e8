"""Tiny mteb tasks that load local data, and mteb's own wrapper of a model as their oracle."""

import mteb
from datasets import Dataset, DatasetDict
from mteb.abstasks import AbsTaskClassification, AbsTaskClustering, AbsTaskRetrieval, AbsTaskSTS

from tests.support.models import generated_sentences

TEXTS = list(dict.fromkeys(generated_sentences(900)))


def about(name, kind, main_score, splits=("test",), languages=("eng-Latn",)):
    return mteb.TaskMetadata(
        name=name,
        description="A tiny task.",
        dataset={"path": "local", "revision": "1"},
        type=kind,
        eval_splits=list(splits),
        eval_langs=languages if isinstance(languages, dict) else list(languages),
        main_score=main_score,
    )


def labelled(texts, columns=("text", "label")):
    labels = [min(len(text.split()) // 4, 2) for text in texts]
    return Dataset.from_dict(dict(zip(columns, (texts, labels), strict=True)))


def pairs(texts):
    first, second = texts[::2], texts[1::2]
    shared = [len({*a.split()} & {*b.split()}) for a, b in zip(first, second, strict=True)]
    return Dataset.from_dict({"sentence1": first, "sentence2": second, "score": shared})


class LocalData:
    def load_data(self, **_):
        self.dataset, self.data_loaded = self.make_data(), True


class Classes(LocalData, AbsTaskClassification):
    metadata = about("Classes", "Classification", "accuracy", ("validation", "test"))
    n_experiments = 2

    def make_data(self):
        parts = {"train": TEXTS[:200], "validation": TEXTS[200:240], "test": TEXTS[240:300]}
        return DatasetDict({split: labelled(texts) for split, texts in parts.items()})


class Clusters(LocalData, AbsTaskClustering):
    metadata = about("Clusters", "Clustering", "v_measure")
    max_fraction_of_documents_to_embed, max_documents_per_cluster, n_clusters = 0.5, 60, 2

    def make_data(self):
        return DatasetDict(test=labelled(TEXTS[300:380], ("sentences", "labels")))


class Pairs(LocalData, AbsTaskSTS):
    metadata = about(
        "Pairs", "STS", "cosine_spearman", languages={"a": ["eng-Latn"], "b": ["eng-Latn"]}
    )

    def make_data(self):
        return {"a": {"test": pairs(TEXTS[380:440])}, "b": {"test": pairs(TEXTS[440:480])}}


class Search(LocalData, AbsTaskRetrieval):
    metadata = about("Search", "Retrieval", "ndcg_at_10")
    k_values = (1, 10)

    def make_data(self):
        texts, ids = TEXTS[480:540], [f"d{i}" for i in range(60)]
        queries = [" ".join(text.split()[1:]) for text in texts[:20]]
        data = {
            "corpus": Dataset.from_dict({"id": ids, "title": ["the", ""] * 30, "text": texts}),
            "queries": Dataset.from_dict({"id": [f"q{i}" for i in range(20)], "text": queries}),
            "relevant_docs": {f"q{i}": {ids[i]: 2, ids[i + 20]: 1} for i in range(20)},
            "top_ranked": None,
        }
        return {"default": {"test": data}}


class Folds(Classes):
    metadata = about("Folds", "Classification", "accuracy", ["train"])
    is_cross_validation, n_splits = True, 2


TASKS = Classes, Clusters, Pairs, Search


class Peer(mteb.SentenceTransformerEncoderWrapper):
    """mteb's own wrapper. It notes what it is asked for, and can scale by what it is given."""

    scaler = None

    def encode(self, inputs, *, hf_split, prompt_type=None, **options):
        prompt = prompt_type.value if prompt_type else ""
        texts = [text for batch in inputs for text in batch["text"]]
        vectors = super().encode(inputs, hf_split=hf_split, prompt_type=prompt_type, **options)
        self.asked[prompt, hf_split] = self.asked.get((prompt, hf_split), {}) | dict(
            zip(texts, vectors, strict=True)
        )
        return self.scaler.transform(vectors) if self.scaler else vectors

    def scores(self, task):
        self.asked = {}
        options = {"cache": None, "co2_tracker": False, "show_progress_bar": False}
        return mteb.evaluate(self, task, **options)[0]
