import pytest

import layerprobe
from layerprobe.runner import running
from tests.support.probes import table


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    """Drawing it would take most of these tests' time."""
    monkeypatch.setattr(running, "write_report", lambda results: None)


@pytest.fixture(scope="session")
def saved(tiny_bert, tmp_path_factory):
    """A run on a CSV file whose texts are in 'body', and the folder of its probe at layer 2."""
    folder = tmp_path_factory.mktemp("saved-probe")
    table(classes=2).rename(columns={"text": "body"}).to_csv(folder / "task.csv", index=False)
    results = layerprobe.sweep(
        tiny_bert,
        tasks=folder / "task.csv",
        layers="1,2",
        out=folder / "run",
        cache=folder / "cache",
    )
    results.probe(layers=2).save(folder / "probe")
    return results, folder / "probe"
