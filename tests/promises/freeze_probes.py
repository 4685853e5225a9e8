"""`python -m tests.promises.freeze_probes` keeps probes in a new format. Never redo an old one.

What each must predict comes from its run's predictions file.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import layerprobe
from layerprobe.trained.files import FORMAT_VERSION
from tests.support.probes import scored_inputs, table

SWEEPS = {
    "linear": ("texts", "logistic", "0", "sif/standardize"),
    "hidden": ("pairs", "senteval-mlp", "mix:0+0", "mean"),
    "grades": ("numbers", "senteval", "0", "max/l2"),
}


def freeze():
    Path("counts.txt").write_text("the 900\na 300\n")
    for name, (kind, protocol, layers, pooling) in SWEEPS.items():
        results = layerprobe.sweep(
            "random-vectors@width=8",
            tasks=table(kind),
            protocol=protocol,
            layers=layers,
            pooling=pooling,
            word_counts="counts.txt",
            out=name,
        )
        results.probe().save(f"kept/{name}")
        inputs, tested = scored_inputs(table(kind), results)
        expected = {"inputs": inputs, **tested.filter(regex="^pr").to_dict("list")}
        Path(f"kept/{name}.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    target = Path(__file__).absolute().parent / "probes" / f"probe-{FORMAT_VERSION}.zip"
    if target.exists():
        raise SystemExit(f"{target.name} is there already.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        freeze()
        shutil.make_archive(str(target.with_suffix("")), "zip", "kept")
