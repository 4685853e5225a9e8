"""What a command really takes, seen from outside, and what its dry run said that it would."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12, "s": 1, "min": 60, "h": 3600}


class Run(NamedTuple):
    output: str
    seconds: float
    processor_seconds: float
    resident: int
    """The peak, with mapped files."""
    private: int
    """The peak without them, sampled every 20 ms."""


def run_command(arguments: Sequence[object], folder: Path, prelude: str = "") -> Run:
    """Run layerprobe in `folder`, in a process of its own, after the code `prelude`. Linux only."""
    code = f"{prelude}\nfrom layerprobe.cli import main\nmain()"
    command, peaks = [sys.executable, "-c", code, *map(str, arguments)], {"VmHWM": 0, "RssAnon": 0}
    with tempfile.TemporaryFile("w+") as log:
        start, before = time.perf_counter(), os.times()
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                for name, kilobytes in re.findall(r"(VmHWM|RssAnon):\s+(\d+)", status):
                    peaks[name] = max(peaks[name], 1024 * int(kilobytes))
                time.sleep(0.02)
        seconds, processor = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
        log.seek(0)
        output = log.read()
    assert process.returncode == 0, output
    return Run(output, seconds, processor, *peaks.values())


def disk_usage(*folders: Path) -> int:
    """As `du` counts it."""
    present = [folder for folder in folders if folder.exists()]
    lines = subprocess.run(["du", "-sk", *present], capture_output=True, check=True).stdout
    return sum(1024 * int(line.split()[0]) for line in lines.splitlines())


def stated(text: str, before: str) -> float:
    """The bytes or seconds that follow the pattern `before`."""
    match = re.search(rf"{before}\s*(?:about )?([\d.]+) ({'|'.join(_UNITS)})\b", text)
    assert match, text
    return float(match[1]) * _UNITS[match[2]]
