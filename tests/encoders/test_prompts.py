"""The prompts of queries and documents, against `encode_query` and `encode_document`."""

import json

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from layerprobe import LayerprobeError
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan, read_plan
from layerprobe.extraction.executor import LocalExecutor
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.filling import fill_store
from layerprobe.extraction.settings import Settings
from layerprobe.store.part import ArrayName
from tests.support.embedding_models import save_sentence_model

TEXT = ["Hi", "The Committee , having MET twice , could not agree .", "go " * 300]
PROMPTS = {"query": "find the text for : ", "document": "text : ", "other": "a b c d e f g : "}


@pytest.fixture(scope="module")
def model(tmp_path_factory, tiny_bert):
    """A model that leaves its prompt out of the pooling, and cuts queries short."""
    folder = tmp_path_factory.mktemp("prompts")
    settings = {"prompts": PROMPTS, "default_prompt_name": "other"}
    save_sentence_model(folder, tiny_bert, ("cls", "mean"), False, **settings)
    config = folder / "sentence_bert_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"query_length": 30}))
    return folder


def open_extractor(name, cache):
    settings = Settings(cache=cache, dtype="float32")
    return Extractor(settings.open_encoder(name), settings)


def corpus_of(prompt):
    return Corpus("text", "text", TEXT, False, prompt=prompt)


def output(extractor, prompt):
    corpus, name = corpus_of(prompt), ArrayName("output")
    fill_store(LocalExecutor(extractor), [(corpus, {name: None})])
    part = extractor.part(corpus)
    return part.array(name).read(0, len(TEXT))[part.index("rows")]


def test_each_prompt_gives_the_librarys_vectors(model, tmp_path):
    library, extractor = (
        SentenceTransformer(str(model), device="cpu"),
        open_extractor(model, tmp_path),
    )
    methods = {"query": "encode_query", "document": "encode_document", "": "encode"}
    for prompt, method in methods.items():
        expected = getattr(library, method)(TEXT, batch_size=1)
        np.testing.assert_allclose(output(extractor, prompt), expected, atol=1e-5)
    given = open_extractor(f"{model}@document_template=so : {{text}}", tmp_path)
    expected = library.encode_document(TEXT, prompt="so : ", batch_size=1)
    np.testing.assert_allclose(output(given, "document"), expected, atol=1e-5)

    # A worker that writes a piece has only the store's index.
    corpus, encoder = corpus_of("query"), extractor.encoder
    stored = read_plan(extractor.part(corpus), encoder, False).tokenized
    assert stored.prompt_length == make_plan(corpus, encoder).tokenized.prompt_length > 0


def test_a_prompt_enters_a_key_only_where_it_changes_the_template(tiny_bert, tmp_path):
    def keys(options):
        extractor = open_extractor(f"{tiny_bert}{options}", tmp_path)
        parts = [extractor.part(corpus_of(prompt)).key for prompt in ("", "query", "document")]
        return extractor.key, *parts

    store, plain, query, document = keys("")
    assert plain == query == document
    assert len(set(keys("@template=a {text}")[1:])) == 1
    prompted = keys("@query_template=q {text}")
    assert prompted == (store, plain, prompted[2], plain) and prompted[2] != plain
    with pytest.raises(LayerprobeError, match="query_template is 'q', which must hold"):
        keys("@query_template=q")


def test_a_passage_prompt_is_left_out_as_in_the_library_with_a_warning(tiny_bert, tmp_path):
    folder = save_sentence_model(tmp_path / "model", tiny_bert)
    config = folder / "config_sentence_transformers.json"
    config.write_text(json.dumps({"prompts": {"query": "q : ", "passage": "p : "}}))
    extractor = open_extractor(folder, tmp_path / "cache")
    expected = SentenceTransformer(str(folder), device="cpu").encode_document(TEXT, batch_size=1)
    np.testing.assert_allclose(output(extractor, "document"), expected, atol=1e-5)
    assert "document_template='p : {text}'" in extractor.text_warnings(corpus_of("document"))[-1]
