"""A Sphinx extension that lets the pages stay plain Markdown, which reads well on GitHub."""

import re
from pathlib import Path

from sphinx.application import Sphinx

_LINK = re.compile(r"(?<!!)\[([^\]]+)\]\(([^)#:]+)\)")


def add_sidebar(app: Sphinx, name: str, source: list[str]) -> None:
    """Make the sidebar from the index: each section's links to pages, under its heading."""
    if name != app.config.root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        heading = section.partition("\n")[0]
        pages = [
            f"{text} <{path}>" for text, path in _LINK.findall(section) if path.endswith(".md")
        ]
        lines = ["```{toctree}", f":caption: {heading}", ":hidden:", "", *pages, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def unlink_folders(app: Sphinx, name: str, source: list[str]) -> None:
    """Replace each link to a folder, which the site cannot show, with its text and its path."""
    root = Path(app.srcdir).resolve()

    def resolve(link: re.Match[str]) -> str:
        target = ((root / name).parent / link[2]).resolve()
        if not (target.is_dir() and target.is_relative_to(root)):
            return link[0]
        path = f"`{target.relative_to(root).as_posix()}/`"
        return path if link[1] == path else f"{link[1]} ({path})"

    source[0] = _LINK.sub(resolve, source[0])


def setup(app: Sphinx) -> None:
    """Register the two steps."""
    app.connect("source-read", add_sidebar)
    app.connect("source-read", unlink_folders)
