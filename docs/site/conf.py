"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so a relative link means in the site what it means on
GitHub. A link to a source file becomes a copy of that file.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "layerprobe"
extensions = ["myst_parser", "pages", "api_reference"]

root_doc = "docs/index"
source_suffix = {".md": "markdown"}
include_patterns = ["*.md", "docs/**", "examples/**", "tests/parity/README.md"]
# Not even searched for pages, as some hold many thousand files.
exclude_patterns = [".*", "cache", "runs", "site", "layerprobe"]

myst_heading_anchors = 6  # GitHub's anchors, for every level of heading
smartquotes = False  # they would turn --flag into a dash
highlight_language = "text"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "layerprobe"
html_show_copyright = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_extra_path = ["index.html"]
html_theme_options = {"top_of_page_buttons": []}
html_show_sourcelink = False
