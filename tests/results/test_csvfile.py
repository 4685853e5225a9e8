import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from layerprobe.results.csvfile import read_csv, write_csv


@given(st.lists(st.text("=+-@'\"1a,\t\r\n é", max_size=5) | st.just("NA"), max_size=5))
def test_any_text_reads_back(texts):
    with tempfile.TemporaryDirectory() as folder:
        write_csv(Path(folder, "t.csv"), ["n", "text"], enumerate(texts))
        assert [row["text"] for row in read_csv(Path(folder, "t.csv"))] == texts


def test_only_formulas_are_changed(tmp_path):
    write_csv(tmp_path / "t.csv", "abcde", [["=1+1", "@x", "-1", "'s", -0.5]])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,'@x,-1,'s,-0.5"
