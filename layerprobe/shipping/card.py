"""What is said about an exported model, on the terminal and in its README."""

import textwrap
from importlib import metadata
from pathlib import Path

from layerprobe.core.version import __version__
from layerprobe.encoders.huggingface.template import Template
from layerprobe.shipping.checking import Agreement
from layerprobe.shipping.cutting import Cut
from layerprobe.shipping.design import Design

_CARD = """\
---
library_name: sentence-transformers
pipeline_tag: sentence-similarity
tags: [sentence-transformers, feature-extraction, layerprobe]
---

# A sentence encoder exported by layerprobe

{facts}

```python
from sentence_transformers import SentenceTransformer

vectors = SentenceTransformer("PATH/TO/THIS/FOLDER").encode(["A sentence.", "Another one."])
```

Nothing was trained. The licence and the limits of the original model apply.

Written by layerprobe {ours}, and checked with sentence-transformers {library} and transformers
{transformers}.
"""


def describe(design: Design, cut: Cut, agreement: Agreement) -> str:
    """What the model is, how well it agreed, and what its user must know."""
    variant, made = design.variant, design.blueprint
    kept = "last" if design.keeps_tail else "first"
    lines = [
        f"{design.label}, layer {variant.choice.label}, pooling {variant.pooling.label}: "
        f"{cut.blocks} of {design.depth} blocks, vectors {variant.width} wide.",
        str(agreement),
    ]
    if made.sources.model.revision:
        lines.append(f"From {made.sources.model.source} at {made.sources.model.revision}.")
    if made.limit:
        lines.append(f"It reads a text's {kept} {made.limit} tokens.")
    if made.template != Template():
        lines.append(f"It puts each text into the template {made.template}.")
    if cut.blocks > max(design.states):
        lines.append("The last block is a spare: without it, this model does not give the layer.")
    if cut.output != "last_hidden_state":
        lines.append(
            f"The layer is hidden_states[{max(design.states)}], not last_hidden_state. Load the "
            "folder with sentence-transformers: another runtime may read the wrong one."
        )
    if agreement.tokenless:
        lines.append(
            "An empty text has no token to pool in this model, and was not checked: "
            "sentence-transformers may give anything for it, or fail. Leave such texts out."
        )
    return "\n".join(lines)


def write_card(description: str, folder: Path) -> None:
    """The description is indented as code, so that no name or template is read as Markdown."""
    card = _CARD.format(
        facts=textwrap.indent(description, "    "),
        ours=__version__,
        library=metadata.version("sentence-transformers"),
        transformers=metadata.version("transformers"),
    )
    (folder / "README.md").write_text(card, encoding="utf-8")
