import pandas as pd
import pytest

from tests.report import planted


@pytest.fixture(scope="session")
def signal(tmp_path_factory):
    """Only layer 2 of four knows the label."""
    folder = tmp_path_factory.mktemp("signal") / "run"
    return planted.sweep(folder, [0, 0, 4, 0], controls="majority,shuffled,mdl", seeds=2)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Its task, encoder, labels and texts are all markup of some kind."""
    folder = tmp_path_factory.mktemp("hostile")
    table = planted.table(150, labels=("=SUM(A1)", "<b>&\\"), tail=planted.HOSTILE)
    pd.DataFrame(table).to_csv(folder / "t.csv", index=False)
    toml = f"name = '{planted.HOSTILE}'\ncitation = '<img src=x>'\n[files]\nall = 't.csv'\n"
    (folder / "t.toml").write_text(toml, encoding="utf-8")
    return planted.sweep(folder / "run", [0, 5], "=SUM(<i>$x^$&", str(folder / "t.toml"))
