"""The site's settings, on a manual of three pages. `make docs` builds the real one."""

import re
import subprocess
import sys
from pathlib import Path

import layerprobe

SETTINGS = Path(__file__).parents[1] / "docs/site"
PAGES = {
    "README.md": "# Overview\n\n## Disk, memory and `time`\n",
    "docs/index.md": "# Manual\n\n## Start\n\n- [Overview](../README.md)\n- [API](api.md)\n",
    "docs/api.md": """# API

[anchor](../README.md#disk-memory-and-time), [source](../code/a.py), [folder](../code)

[page](absent.md), [anchor](../README.md#absent-there), [anchor](#absent-here),
[source](../code/absent.py), [folder](../absent-folder)

<!-- api: layerprobe -->
""",
    "docs/unlisted.md": "# Unlisted\n",
    "code/a.py": "",
}


def test_the_build_fails_on_each_broken_link_and_no_other(tmp_path):
    for name, text in PAGES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-X", "importtime", "-m", "sphinx", "--quiet", "--fail-on-warning"]
    command += ["--conf-dir", SETTINGS, ".", "site"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    warnings = re.findall(r".*WARNING.*", done.stderr)
    broken = ["absent.md", "absent-there", "absent-here", "absent.py", "absent-folder", "unlisted"]
    assert done.returncode == 1 and len(warnings) == len(broken), warnings
    assert [name for name in broken if name not in "".join(warnings)] == [], warnings
    assert not re.search(r"\| +(torch|layerprobe)$", done.stderr, re.MULTILINE)

    page = (tmp_path / "site/docs/api.html").read_text()
    for name in [*layerprobe.__all__, "Results.best", "TrainedProbe.predict"]:
        assert f'id="layerprobe.{name}"' in page
    assert not re.search(r'(src|<link[^>]* href)="(https?:)?//', page)
