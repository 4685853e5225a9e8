"""Whole sweeps of search and similarity, against sentence-transformers, pytrec_eval and SciPy."""

import gzip
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler
from transformers import AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.runner import scoring
from tests.support.embedding_models import save_sentence_model
from tests.support.models import generated_sentences
from tests.support.search import all_cosines, generated_search, save_beir, trec_means

QUERIES, DOCUMENTS, QRELS = generated_search()
DOCUMENTS |= {"copy": DOCUMENTS["d1"], "e-copy": DOCUMENTS["d3"]}  # one ties below, one above
PROMPTS = {"query": "find the text for : ", "document": "text : "}


@pytest.fixture(scope="module")
def model(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("model")
    return save_sentence_model(folder, tiny_bert, "mean", False, prompts=PROMPTS)


@pytest.fixture
def _no_report(monkeypatch):
    """Drawing the report would take most of a test's time."""
    monkeypatch.setattr("layerprobe.runner.running.write_report", lambda results: None)


@pytest.fixture
def data():
    return save_beir("data", QUERIES, DOCUMENTS, QRELS)


def encoded(name, queries=QUERIES, documents=DOCUMENTS):
    """The library's vectors. Equal documents get the very same one."""
    model, texts = SentenceTransformer(str(name), device="cpu"), sorted(set(documents.values()))
    of_texts = dict(zip(texts, model.encode_document(texts), strict=True))
    return model.encode_query([*queries.values()]), [of_texts[t] for t in documents.values()]


def scores_of(run, **labels):
    table = pd.read_csv(Path(run, "results.csv"), dtype={"layers": str})
    for column, value in labels.items():
        table = table[table[column] == value]
    return dict(zip(table["metric"], table["value"], strict=True))


def assert_scores(found, cosines):
    for split, prefix in (("test", ""), ("dev", "dev")):
        for name, value in trec_means(QRELS[split], QUERIES, DOCUMENTS, cosines).items():
            assert found[prefix + name] == pytest.approx(value, abs=1e-6), prefix + name


@pytest.mark.usefixtures("small_shards", "_no_report")
def test_a_sweep_ranks_as_the_library_does_in_blocks_and_resumes(
    model, data, computed, monkeypatch
):
    monkeypatch.setattr("layerprobe.runner.scoring.DOCUMENTS_AT_ONCE", 64)
    options = {"tasks": data, "layers": "output", "pooling": "none,none/standardize"}
    options |= {"controls": "all", "dtype": "float32", "out": "run"}
    results = layerprobe.sweep(model, **options)
    queries, documents = encoded(model)
    found = scores_of("run", layers="output", pooling="none")
    assert_scores(found, all_cosines(queries, documents))
    scaler = StandardScaler().fit(documents)
    assert_scores(
        scores_of("run", layers="output", pooling="none/standardize"),
        all_cosines(scaler.transform(queries), scaler.transform(documents)),
    )
    tfidf = TfidfVectorizer(token_pattern=r"\w+", sublinear_tf=True).fit(DOCUMENTS.values())
    lexical = tfidf.transform(QUERIES.values()) @ tfidf.transform(DOCUMENTS.values()).T
    expected = trec_means(QRELS["test"], QUERIES, DOCUMENTS, lexical.toarray())["ndcg_at_10"]
    assert found["tfidf_ndcg_at_10"] == pytest.approx(expected)
    assert {"random_ndcg_at_10", "untrained_ndcg_at_10"} < found.keys()
    with pytest.raises(LayerprobeError, match="data trains no classifier or regressor"):
        results.probe()

    computed.clear()
    monkeypatch.setattr(scoring, "search_variants", None)
    layerprobe.sweep(model, **options)
    assert not computed and scores_of("run", layers="output", pooling="none") == found


@pytest.mark.usefixtures("_no_report")
def test_cells_follow_the_documents_their_prompt_and_the_judgements(tiny_bert, data, computed):
    def key(**options):
        layerprobe.sweep(tiny_bert, tasks=data, layers=0, out="run", options=options)
        return json.loads(Path("run/plan.json").read_text())["cells"][0]["key"]

    keys = {key()}
    computed.clear()
    keys.add(key(document_template="text : {text}"))
    assert set(computed) == set(DOCUMENTS.values())
    for name, old, new in (("qrels/test.tsv", "\t2", "\t3"), ("corpus.jsonl", "e-copy", "a")):
        (data / name).write_text((data / name).read_text().replace(old, new))
        keys.add(key())
    assert len(keys) == 4


@pytest.mark.draws
def test_the_commands(cli, tiny_bert, data, computed):
    assert "documents: 152" in cli("tasks", data)[1]
    sweep = ["sweep", tiny_bert, "--tasks", data, "--layers", 0, "--pooling", "mean,first"]
    status, output, errors = cli(*sweep, "--dry-run")
    assert status == 0 and "data (documents): 152 rows" in output, errors
    store = cli("extract", tiny_bert, "--tasks", data, "--layers", 0)[1].strip()
    assert layerprobe.open_store(store).pool(0, tasks="data (documents)").shape == (152, 32)
    computed.clear()
    status, output, errors = cli(*sweep, "--metric", "mrr_at_10", "--out", "run")
    assert status == 0 and not computed, errors
    assert "logistic" not in output

    # [CLS] is the same in every text at layer 0, so every document ties, and the last id wins.
    assert_scores(scores_of("run", pooling="first"), np.ones((len(QUERIES), len(DOCUMENTS))))
    page = Path("run/report.html").read_text()
    assert "Queries with a relevant document first at" in page and DOCUMENTS["e-copy"][:30] in page
    assert "Nothing is trained on data" in page and "Classifiers:" not in page
    status, output, errors = cli("recommend", "run")
    assert status == 0 and "--pooling mean" in output, errors
    status, _, errors = cli(*sweep, "--limit", 5, "--out", "few")
    assert status == 0 and "scores are higher than on the whole corpus" in errors

    Path("t.csv").write_text("text,label\na,x\nb,y\n")
    assert "data trains no probe that can score" in cli(*sweep, "--test-on", "t.csv")[2]
    sweep[3] = "starter-tense"
    assert "data is not one" in cli(*sweep, "--test-on", data)[2]
    assert "is a search" in cli(*sweep, "--test-on", "t.csv@kind=retrieval")[2]


@pytest.mark.usefixtures("_no_report")
def test_a_damaged_shard_of_the_documents_is_extracted_again(tiny_bert, data):
    store = layerprobe.extract(tiny_bert, tasks=data, layers=0)
    layerprobe.sweep(tiny_bert, tasks=data, layers=0, out="whole")
    shard = max(store.path.glob("parts/*/layers/0/c/*/*"), key=lambda path: path.stat().st_size)
    shard.write_bytes(b"damage" + shard.read_bytes()[6:])
    layerprobe.sweep(tiny_bert, tasks=data, layers=0, out="mended")
    assert scores_of("mended") == scores_of("whole") and not store.verify()


@pytest.mark.parametrize(
    ("options", "query", "document"),
    [
        ({}, "find the text for : {}", "text : {}"),
        ({"query_template": "find {text} now", "document_template": ""}, "find {} now", "{}"),
    ],
)
def test_export_writes_both_prompts(options, query, document, model, tiny_bert):
    folder = shutil.copytree(model, "model")
    special = {"cls_token": "[CLS]", "sep_token": "[SEP]"}  # which a chat template spells out
    AutoTokenizer.from_pretrained(model, **special).save_pretrained(folder)
    layerprobe.export(folder, layers=3, pooling="mean", out="exported", options=options)
    plain, exported = (SentenceTransformer(str(name)) for name in (tiny_bert, "exported"))
    texts = generated_sentences(3)
    for method, template in (("encode_query", query), ("encode_document", document)):
        expected = plain.encode(list(map(template.format, texts)))
        np.testing.assert_allclose(getattr(exported, method)(texts), expected, atol=1e-5)


@pytest.mark.usefixtures("_no_report")
def test_minilm_on_a_part_of_scifact(shared):
    def texts(lines):
        rows = map(json.loads, lines)
        return {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in rows}

    folder, name = shared / "data/scifact", "sentence-transformers/all-MiniLM-L6-v2"
    judged = pd.read_csv(folder / "qrels/test.tsv", sep="\t", dtype=str).values[:20]
    qrels = {query: {d: 1 for q, d, _ in judged if q == query} for query in judged[:, 0]}
    every = texts(gzip.decompress((folder / "corpus.jsonl.gz").read_bytes()).splitlines())
    documents = {key: every[key][:100] for key in [*judged[:, 1], *list(every)[:15]]}
    every = texts((folder / "queries.jsonl").read_bytes().splitlines())
    queries = {key: every[key] for key in qrels}
    data = save_beir("data", queries, documents, {"test": qrels})
    layerprobe.sweep(name, tasks=data, layers=6, out="run")
    expected = trec_means(
        qrels, queries, documents, all_cosines(*encoded(name, queries, documents))
    )
    assert scores_of("run") == pytest.approx(expected) and 50 < expected["ndcg_at_10"] < 100


@pytest.mark.usefixtures("_no_report")
def test_similarity_is_the_correlation_of_cosines_with_poolings_fitted_on_dev(tiny_bert):
    texts, rng = generated_sentences(80), np.random.default_rng(0)
    pairs = pd.DataFrame({"sentence1": texts[::2], "sentence2": texts[1::2]})
    pairs.assign(label=(gold := rng.integers(0, 6, 40))).to_csv("pairs.csv", index=False)
    options = {"layers": 3, "pooling": "mean,mean/standardize", "dtype": "float32", "out": "run"}
    layerprobe.sweep(tiny_bert, tasks="pairs.csv@kind=similarity", **options)
    is_dev = pd.read_csv(next(Path("run").glob("predictions/*/*")))["split"].to_numpy() == "dev"
    assert is_dev.sum() == 20
    plain = SentenceTransformer(str(tiny_bert)).encode(texts)
    scaled = StandardScaler().fit(plain[is_dev.repeat(2)]).transform(plain)
    for pooling, vectors in (("mean", plain), ("mean/standardize", scaled)):
        cosines = all_cosines(vectors[::2], vectors[1::2]).diagonal()
        found = scores_of("run", pooling=pooling)
        for name, rows in (("pearson", ~is_dev), ("devpearson", is_dev)):
            expected = 100 * stats.pearsonr(cosines[rows], gold[rows])[0]
            assert found[name] == pytest.approx(expected, abs=0.01)
    layerprobe.sweep(tiny_bert, tasks="pairs.csv@kind=similarity@dev=0", **options)
    expected = 100 * stats.spearmanr(all_cosines(plain[::2], plain[1::2]).diagonal(), gold)[0]
    assert scores_of("run", pooling="mean")["spearman"] == pytest.approx(expected, abs=0.01)


def test_the_how_to_exports_a_whitened_variant_that_ranks_as_the_sweep_did(cli, model):
    queries, documents, _ = generated_search(queries=60, documents=60)
    texts = list(documents.values())
    table = pd.DataFrame({"query": list(queries.values()), "document": texts})
    table.drop_duplicates("query").to_csv("faq.csv", index=False)
    page = (Path(__file__).parents[2] / "docs/how-to/search.md").read_text()
    section = page[page.index("## Ship smaller") : page.index("## The data")]
    section = section.replace("dim128", "dim8").replace("--layers 6", "--layers 2")
    for line in re.search(r"```sh\n(.*?)```", section, re.S)[1].splitlines():
        words = [model if "MiniLM" in word else word for word in shlex.split(line)[1:]]
        extra = ["--layers", 2, "--dtype", "float32"] if "sweep" in words else []
        status, _, errors = cli(*words, *extra)
        assert status == 0, errors
    scope = {}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], scope)
    tested = layerprobe.load_results("runs/faq").predictions(pooling="mean/whiten/dim8")
    rows, shipped = pd.read_csv("faq.csv"), scope["model"]
    corpus = list(dict.fromkeys(rows["document"]))
    of_queries = shipped.encode_query(rows["query"][tested["row"]].tolist())
    cosines = all_cosines(of_queries, shipped.encode_document(corpus))
    relevant = [corpus.index(text) for text in rows["document"][tested["row"]]]
    ranks = (cosines >= cosines[np.arange(len(cosines)), relevant][:, None]).sum(1)
    assert of_queries.shape[1] == 8 and ranks.tolist() == tested["prediction"].tolist()

    words = ["--layers", 2, "--pooling", "mean/whiten/dim8", "--run", "runs/faq", "--out", "other"]
    errors = cli("export", model, *words, "--set", "document_template=doc {text}")[2]
    assert "differs in its document_template" in errors
    (about,) = layerprobe.load_results("runs/faq").info["encoders"].values()
    with pytest.raises(layerprobe.LayerprobeError, match="cannot be fitted on"):
        layerprobe.open_store(about["store"]).pool(2, "mean/whiten", tasks=list(about["parts"]))
