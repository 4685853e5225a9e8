"""The figures, tables and reports that `Results` gives, against results.csv and the command."""

import inspect
import pickle
import re
from io import BytesIO
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import layerprobe
from layerprobe import LayerprobeError, Results
from tests.report import planted


def accuracies(results, **labels):
    rows = pd.read_csv(results.path / "results.csv").query("metric == 'acc'")
    for column, value in labels.items():
        rows = rows[rows[column] == value]
    return rows


def curves(figure):
    """The solid lines of the last chart."""
    return [line for line in figure.axes[-1].lines if line.get_linestyle() == "-"]


def heights(figure):
    return [list(line.get_ydata()) for line in curves(figure) if len(line.get_ydata()) > 1]


def test_the_plot_has_the_scores_and_changes_no_global_state(signal):
    before = dict(matplotlib.rcParams.copy()), pyplot.get_fignums()
    figure = signal.plot()
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    assert heights(figure) == [pytest.approx(list(accuracies(signal)["value"]))]
    assert "quick is not comparable" in " ".join(figure.get_supxlabel().split())
    assert (dict(matplotlib.rcParams.copy()), pyplot.get_fignums()) == before


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_are_not_read_as_formulas_when_the_plot_is_saved(hostile):
    figure, file = hostile.plot(task=planted.HOSTILE), BytesIO()
    figure.savefig(file, format="svg")
    assert b"$x^$" in file.getvalue()


def test_more_poolings_than_colours_are_all_drawn(tmp_path):
    poolings = ["mean", "max", "min", "first", "last", "mean/l2", "max/l2"]
    results = planted.sweep(tmp_path / "run", [0, 4], tasks=planted.table(60), pooling=poolings)
    figure = results.plot()
    expected = [list(accuracies(results, pooling=name)["value"]) for name in poolings]
    assert heights(figure) == [pytest.approx(values) for values in expected]
    assert len({line.get_color() for line in curves(figure) if len(line.get_ydata()) > 1}) == 7


@pytest.mark.parametrize("strengths", [[4, 1, 0], [4]])
def test_several_encoders_are_all_drawn_or_one_is_asked_for(strengths):
    encoders = [planted.Stack([0, 4]), type("Other", (planted.Stack,), {})(strengths)]
    results = layerprobe.sweep(
        encoders, tokenizer=planted.tokenize, tasks=planted.table(60), protocol="quick"
    )
    labels = list(results.info["encoders"])
    expected = [pytest.approx(list(accuracies(results, encoder=x)["value"])) for x in labels]
    assert heights(results.plot(encoder=labels[0])) == expected[:1]
    if len(strengths) > 1:
        assert heights(results.plot()) == expected
    else:
        with pytest.raises(LayerprobeError, match=r"Give `encoder` one of: Stack.*, Other"):
            results.plot()


def test_latex_has_the_scores_with_their_intervals(signal):
    latex = signal.to_latex()
    for row in accuracies(signal).itertuples():
        (line,) = re.findall(rf"^{row.layers} & .*", latex, re.M)
        numbers = [float(number) for number in re.findall(r"\d+\.\d", line)]
        assert numbers == pytest.approx([row.value, row.ci_low, row.ci_high], abs=0.051)
        assert ("textbf" in line) == (row.layers == 2)


def test_the_report_is_the_commands(signal, cli, tmp_path):
    weak = planted.sweep(tmp_path / "weak", [0, 1.5], "Weak")
    output = cli("report", signal.path, weak.path, "--out", "command.html")[1]
    for others in (weak, [str(weak.path)]):
        assert signal.report("python.html", compare_with=others) + "\n" == output
        assert Path("python.html").read_bytes() == Path("command.html").read_bytes()
    weak.report(Path("weak.html"), export="paper")
    assert Path("weak.html").read_bytes() == (weak.path / "report.html").read_bytes()
    for file, table in (("scores-1", "scores"), ("best", "best")):
        exported = Path(f"paper/{file}.tex").read_text(encoding="utf-8")
        assert exported.replace("findings.md", "report.html") == weak.to_latex(table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda results: results.plot(task="MR"), "Unknown task 'MR'.*table"),
        (lambda results: results.plot(encoder="elmo"), "Unknown encoder 'elmo'.*Stack"),
        (lambda results: results.to_latex("encoders"), "Valid choices: best, thresholds, controls"),
        (lambda results: results.report("page.pdf"), "`out` is page.pdf"),
        (lambda results: results.report("page.html", compare_with=[3]), "results or folder"),
        (lambda results: results.report("page.html", compare_with="gone"), "no run at gone"),
    ],
)
def test_bad_arguments(signal, call, message):
    with pytest.raises(LayerprobeError, match=message):
        call(signal)
    assert not list(Path().iterdir())


def test_results_pickle_under_their_released_name(signal):
    pickled = pickle.dumps(layerprobe.load_results(signal.path))
    assert b"layerprobe.report.results" in pickled
    assert pickle.loads(pickled).to_latex() == signal.to_latex()


@pytest.mark.parametrize(
    "function",
    [Results.plot, Results.to_latex, Results.report, Results.recommend, layerprobe.export],
)
def test_docstrings_give_the_arguments_the_result_and_an_example(function):
    arguments, _, rest = inspect.getdoc(function).partition("Returns:")
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    assert re.findall(r"^    (\w+): ", arguments, re.M) == names
    assert f".{function.__name__}(" in rest.partition("Example:")[2]


def test_classes_and_confusions_agree_with_scikit_learn():
    from sklearn.metrics import confusion_matrix, f1_score

    results = layerprobe.sweep(
        "random-vectors", tasks="starter-length", limit=200, protocol="quick"
    )
    test = results.predictions().query("split == 'test'")
    expected = 100 * f1_score(test.label, test.prediction, average=None)
    assert results.per_class(layers=0).sort_values("label").f1.tolist() == pytest.approx(
        expected, abs=0.01
    )
    counts = confusion_matrix(test.label, test.prediction)
    assert results.confusions(pooling="mean").examples.sum() == counts.sum() - counts.trace()
