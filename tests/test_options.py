"""The one table of options, against the public functions and the keys that runs really have."""

import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.keywords import with_keywords
from layerprobe.options import OPTIONS, SharedOptions, option_names
from tests.support.models import generated_sentences


@pytest.mark.parametrize("function", [layerprobe.sweep, layerprobe.extract])
def test_public_functions_spell_out_and_describe_every_option(function):
    parameters = inspect.signature(function).parameters
    expected = OPTIONS if function is layerprobe.sweep else option_names(SharedOptions)
    own_defaults = {} if function is layerprobe.sweep else {"keep": "tokens"}
    for name in expected:
        assert parameters[name].default == own_defaults.get(name, OPTIONS[name].default)
    for parameter in parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty


@pytest.mark.parametrize("name", ["sweep", "extract", "open_store", "load_results"])
def test_docstrings_give_the_arguments_the_result_and_an_example(name):
    function = getattr(layerprobe, name)
    arguments, _, rest = inspect.getdoc(function).partition("Returns:")
    described = re.findall(r"^    (\w+): ", arguments, re.MULTILINE)
    assert described == list(inspect.signature(function).parameters)
    assert f"layerprobe.{name}(" in rest.partition("Example:")[2]


def save_table(path, count):
    rows = [f"{text}\t{'ab'[i % 2]}" for i, text in enumerate(generated_sentences(count))]
    Path(path).write_text("\n".join(["text\tlabel", *rows]))
    return path


def save_counts(path, count):
    Path(path).write_text(f"the {count}\na 5\n")
    return path


def other_weights(model):
    from transformers import AutoModel

    shutil.copytree(model, "other")
    network = AutoModel.from_pretrained(model)
    network.embeddings.word_embeddings.weight.data *= 2
    network.save_pretrained("other")
    return "other"


OTHER_VALUES = {
    "tasks": lambda model: save_table("other.tsv", 50),
    "test_on": lambda model: save_table("other.tsv", 50),
    "layers": lambda model: 2,
    "pooling": lambda model: "max",
    "protocol": lambda model: "sklearn",
    "metric": lambda model: "auroc",
    "controls": lambda model: "majority",
    "seeds": lambda model: 2,
    "out": lambda model: "elsewhere",
    "weights": other_weights,
    "options": lambda model: {"max_length": 8},
    "data": lambda model: ".",
    "cache": lambda model: "stores",
    "keep": lambda model: "pooled",
    "special_tokens": lambda model: "drop",
    "word_counts": lambda model: save_counts("other.txt", 7),
    "device": lambda model: "cpu",
    "precision": lambda model: "bf16",
    "dtype": lambda model: "float32",
    "seed": lambda model: 7,
    "limit": lambda model: 40,
    "memory": lambda model: "100GB",
    "workers": lambda model: 2,
    "scheduler": lambda model: "tcp://127.0.0.1:1",
}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_changes_just_the_keys_that_it_declares(name, tiny_bert):
    def keys(**changed):
        keywords = {each: option.default for each, option in OPTIONS.items()}
        keywords |= {"encoders": tiny_bert, "tasks": "table.tsv", "layers": 1, "pooling": "sif"}
        keywords |= {"word_counts": "counts.txt", "protocol": "quick", "keep": "tokens", **changed}
        plan = layerprobe.api._plan_sweep(keywords)  # only planned: no cluster is contacted
        return plan.entries[0].extractor.key, plan.cells[0].key

    save_table("table.tsv", 60), save_counts("counts.txt", 900)
    (store, cell), (other_store, other_cell) = keys(), keys(**{name: OTHER_VALUES[name](tiny_bert)})
    assert (store != other_store) == (OPTIONS[name].key == "store")
    assert (cell != other_cell) == (OPTIONS[name].key is not None)


@pytest.mark.parametrize("value", [np.zeros((300, 40)), torch.zeros(3, 4), 1.5, object(), b"x"])
@pytest.mark.parametrize("name", sorted(set(OPTIONS) - {"memory"}))
def test_a_wrong_type_is_told_what_is_accepted(name, value):
    with pytest.raises(LayerprobeError, match=r"Make it|Give|Use") as raised:
        layerprobe.sweep("random-vectors", **{name: value})
    assert "--" not in str(raised.value) and len(str(raised.value)) < 400
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("call", "accepted"),
    [
        (lambda: layerprobe.sweep(np.zeros((300, 40))), "a model's name or folder"),
        (lambda: layerprobe.sweep(None), "a model's name or folder"),
        (lambda: layerprobe.extract(np.zeros((300, 40)), ["a"]), "a model's name or folder"),
        (lambda: layerprobe.extract("random-vectors", pd.DataFrame({"a": ["b"]})), "list of str"),
        (lambda: layerprobe.extract("random-vectors", "Owls hunt. " * 50), "list"),
        (lambda: layerprobe.open_store(3), "a path"),
        (lambda: layerprobe.load_results(["runs"]), "a path"),
        (lambda: layerprobe.sweep("random-vectors", limt=3), "limit"),
    ],
)
def test_other_wrong_arguments(call, accepted):
    with pytest.raises(LayerprobeError, match=accepted):
        call()


def test_values_of_numpy_and_torch_and_iterators_are_accepted():
    results = layerprobe.sweep(
        iter(["random-vectors"]),
        tasks=iter([save_table("table.tsv", 60)]),
        layers=np.arange(1),
        pooling=iter(["mean", "max"]),
        protocol="quick",
        controls=False,
        seed=np.int64(3),
        limit=torch.tensor(50),
        device=torch.device("cpu"),
        dtype=np.float32,
    )
    assert set(results.table.pooling) == {"mean", "max"}
    assert set(results.table.seed) == {3} and set(results.table.limit) == {50}
    assert json.loads((results.path / "run.json").read_text())["finished_cells"] == 2


def test_values_that_the_first_release_took_still_work():
    class Sentences:  # as torch's map-style data sets are
        def __len__(self):
            return 2

        def __getitem__(self, row):
            return ["Owls hunt.", "Mice hide."][row]

    store = layerprobe.extract("random-vectors", Sentences(), options=[], out="memory://options/a")
    expected = layerprobe.extract("random-vectors", ["Owls hunt.", "Mice hide."]).pool(0)
    np.testing.assert_array_equal(layerprobe.open_store(store.path).pool(0), expected)
    assert layerprobe.extract("random-vectors", ["a"], out=store.path).path == store.path
    table = save_table("table.tsv", 60)
    results = layerprobe.sweep({"random-vectors": "ignored"}, tasks=table, protocol="quick")
    assert set(results.table.encoder) == {"random-vectors"}


def test_an_encoder_that_is_a_dict_has_options_of_its_own():
    encoders = [{"name": "random-vectors", "pooling": iter(["max"])}, "random-vectors"]
    controls = np.array(["majority", "shuffled"])
    table = save_table("table.tsv", 60)
    results = layerprobe.sweep(encoders, tasks=table, protocol="quick", controls=controls)
    assert set(results.table.pooling) == {"max", "mean"}
    assert set(results.table.control) >= set(controls)


def test_a_dry_run_refuses_what_the_run_would(cli):
    status, _, error = cli("sweep", "random-vectors", "--seeds", 0, "--dry-run")
    assert status == 2 and "--seeds is 0" in error


def test_an_error_names_keywords_in_python_and_flags_on_the_command_line(cli):
    with pytest.raises(LayerprobeError, match=r"^Give `workers`, .* or `scheduler`, "):
        layerprobe.sweep("random-vectors", workers=2, scheduler="file.json")
    error = cli("sweep", "random-vectors", "--workers", 2, "--scheduler", "file.json")[2]
    assert re.match(r"Error: Give --workers, .* or --scheduler, ", error)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Use --limit 50.", "Use limit=50."),
        ("Use --keep pooled, or --out.", 'Use keep="pooled", or `out`.'),
        ("Give --word-counts FILE.", "Give word_counts=FILE."),
        ("Add --set random_init=true.", 'Add options={"random_init": True}.'),
        ("--layers is empty.", "`layers` is empty."),
        ("Run `layerprobe download MR --data x`.", "Run `layerprobe download MR --data x`."),
        ("The text 'a--limit' and --unknown stay.", "The text 'a--limit' and --unknown stay."),
    ],
)
def test_flags_are_written_as_keywords(flags, keywords):
    assert with_keywords(flags) == keywords


def test_a_study_file_and_a_dry_run_in_python_match_the_commands(cli):
    save_table("table.tsv", 60)
    Path("study.toml").write_text(
        'tasks = "table.tsv"\nprotocol = "quick"\n'
        '[[encoders]]\nname = "random-vectors"\npooling = "max,min"\n'
    )
    study = layerprobe.read_study("study.toml")
    plan = layerprobe.dry_run(layerprobe.sweep, **study).partition("Memory:")[0]
    assert "2 of 2 cells" in plan and not Path("cache").exists() and not Path("runs").exists()
    assert cli("sweep", "--config", "study.toml", "--dry-run")[1].startswith(plan)
    assert list(layerprobe.sweep(**study).scores().index.get_level_values("pooling")) == [
        "max",
        "min",
    ]
    assert "2 rows" in layerprobe.dry_run(layerprobe.extract, "random-vectors", iter(["a", "b"]))
    with pytest.raises(LayerprobeError, match="`seeds` is 0"):
        layerprobe.dry_run(layerprobe.sweep, "random-vectors", seeds=0)
    with pytest.raises(LayerprobeError, match=r"Make it layerprobe\.sweep or"):
        layerprobe.dry_run("random-vectors")
