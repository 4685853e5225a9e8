"""Every score that SentEval gave on the test data, beside ours. Needs LAYERPROBE_TEST_DATA."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from tests.support.reference import Reference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--features", default="", help="only those whose name holds this")
    arguments = parser.parse_args()
    if not (shared := os.environ.get("LAYERPROBE_TEST_DATA")):
        parser.error("set LAYERPROBE_TEST_DATA to the folder with data/, reference/ and tools/")
    with tempfile.TemporaryDirectory() as scratch:
        reference, tables = Reference(Path(shared), Path(scratch), arguments.device), []
        for features, protocol, task in reference.cases():
            if arguments.features in features:
                tables.append(reference.compare(features, protocol, task))
                print(tables[-1].to_string(index=False, header=len(tables) == 1), flush=True)
    table = pd.concat(tables)
    print(table.groupby(["kind", "allowed"])["gap"].agg(["size", "max"]).to_string())
    misses = table[~(table["gap"] <= table["allowed"])]
    print(f"{len(table) - len(misses)} of {len(table)} scores are within their tolerance.")
    sys.exit(1 if len(misses) else 0)


if __name__ == "__main__":
    main()
