"""Describing an exported model, for the terminal and for its README."""

import textwrap
from importlib import metadata
from pathlib import Path

from layerprobe.core.version import __version__
from layerprobe.encoders.huggingface.template import Template
from layerprobe.exporter.formats import choose_format
from layerprobe.exporter.spec import ExportSpec
from layerprobe.exporter.transformers4 import needs_transformers_5
from layerprobe.exporter.truncation import Truncation
from layerprobe.exporter.verification import Agreement

_ENCODER_CARD = """\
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

{trained} The licence and the limits of the original model apply.
"""
_PROBE_CARD = """\
---
library_name: sentence-transformers
tags: [sentence-transformers, layerprobe]
---

# An encoder with a linear probe, exported by layerprobe

{facts}

```python
from sentence_transformers import SentenceTransformer

scores = SentenceTransformer("PATH/TO/THIS/FOLDER").encode(["A sentence.", "Another one."])
```

Only the last module was trained. The licence and the limits of the original model apply.
"""
_VERSIONS = """
Written by layerprobe {ours}, and checked with sentence-transformers {library} and transformers
{transformers}.
"""


def describe_export(
    spec: ExportSpec, truncation: Truncation, agreement: Agreement, folder: Path
) -> str:
    """Say what the model in `folder` is, how well it agreed, and what its user must know."""
    variant, resolved = spec.variant, spec.resolved
    kept = "last" if spec.keeps_tail else "first"
    lines = [
        f"{spec.label}, layer {variant.choice.label}, pooling {variant.pooling.label}: "
        f"{truncation.blocks} of {spec.depth} blocks, vectors {variant.width} wide.",
        str(agreement),
    ]
    if spec.fitted:
        lines.append(f"Its steps were fitted on {spec.fitted.task}, and suit texts like those.")
    if spec.head:
        lines += spec.head.describe()
    if resolved.sources.model.revision:
        lines.append(f"From {resolved.sources.model.source} at {resolved.sources.model.revision}.")
    if resolved.limit:
        lines.append(f"It reads a text's {kept} {resolved.limit} tokens.")
    if resolved.template != Template():
        lines.append(f"It puts each text into the template {resolved.template}.")
    for name, of_prompt in spec.prompts.items():
        limit = f", within {of_prompt.limit} tokens" if of_prompt.limit != resolved.limit else ""
        lines.append(f"For a {name}, use encode_{name}, which reads {of_prompt.template}{limit}.")
    if truncation.blocks > max(spec.states):
        lines.append("The last block is a spare: without it, this model does not give the layer.")
    if truncation.untied or truncation.blocks > max(spec.states):
        lines.append(
            f"The layer is hidden_states[{max(spec.states)}], not last_hidden_state. Load the "
            "folder with sentence-transformers: another runtime may read the wrong one."
        )
    elif truncation.mixes_layers(spec):
        lines.append(
            "A WeightedLayerPooling module averages the layers. Load the folder with "
            "sentence-transformers: another runtime may skip that module."
        )
    if agreement.tokenless:
        lines.append(
            "An empty text has no token to pool in this model, and was not checked: "
            "sentence-transformers may give anything for it, or fail. Leave such texts out."
        )
    return "\n".join([*lines, *_requirements(spec, truncation, folder)])


def _requirements(spec: ExportSpec, truncation: Truncation, folder: Path) -> list[str]:
    """Name the folder's format, and the versions of the libraries that it needs."""
    chosen = choose_format(spec, truncation)
    needs = f"It needs sentence-transformers {chosen.version} or later"
    if truncation.untied:
        needs += f", and transformers {metadata.version('transformers')} or later"
    elif needs_transformers_5(folder) or not chosen.classic:
        needs += ", and transformers 5 or later"
    if chosen.classic:
        return [
            f"{needs}. The folder is in the classic format.",
            "Before 5.4, sentence-transformers strips the white space around a text.",
        ]
    return [
        f"{needs}: the classic folder format cannot express {chosen.reason}.",
        "A server that reads the folder by itself may silently give other vectors.",
    ]


def write_card(spec: ExportSpec, description: str, folder: Path) -> None:
    """Write the folder's README.md.

    The description is indented as code, so that no name or template is read as Markdown.
    """
    card = ((_PROBE_CARD if spec.head else _ENCODER_CARD) + _VERSIONS).format(
        facts=textwrap.indent(description, "    "),
        trained="Only the steps after pooling were fitted."
        if spec.fitted
        else "Nothing was trained.",
        ours=__version__,
        library=metadata.version("sentence-transformers"),
        transformers=metadata.version("transformers"),
    )
    (folder / "README.md").write_text(card, encoding="utf-8")
