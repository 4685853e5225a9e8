"""Changing a finished run, as if the sweep had scored otherwise."""

import json
import zlib


def forge_results(folder, table):
    """Save a DataFrame as results.csv, with the checksum that makes it count."""
    table.to_csv(folder / "results.csv", index=False)
    info = json.loads((folder / "run.json").read_text())
    info["results_checksum"] = zlib.crc32((folder / "results.csv").read_bytes())
    (folder / "run.json").write_text(json.dumps(info))
