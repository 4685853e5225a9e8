"""Formatting one store's provenance, parts and arrays as text, for `layerprobe info`."""

from collections import defaultdict

from layerprobe.core.files import StoragePath
from layerprobe.core.units import human_bytes
from layerprobe.store.part import Part
from layerprobe.store.root import Header, parts_of


def describe_store(path: StoragePath, header: Header) -> str:
    """Return a store's provenance as text, followed by each part with its arrays.

    Completeness is judged from records and file sizes. The values are not read.
    """
    fields = {
        "store": f"{path} (format {header.format_version}, key {header.key})",
        "encoder": header.encoder,
        "identity": ", ".join(f"{key}={value}" for key, value in header.identity.items()),
        "created": f"{header.created} on {header.hardware}",
        "versions": ", ".join(f"{name} {version}" for name, version in header.versions.items()),
    }
    lines = [f"{name:<9} {value}" for name, value in fields.items()]
    lines += [f"{'warning':<9} {warning}" for warning in header.warnings or ()]
    for part in parts_of(path):
        lines += ["", *_describe_part(part, list(header.anatomy.widths))]
    return "\n".join(lines)


def _describe_part(part: Part, layer_order: list[str]) -> list[str]:
    """Return the lines for one part. Layers are listed in `layer_order`, and like ones together."""
    counts = {name: value for name, value in part.summary().items() if isinstance(value, int)}
    lines = [
        f"part {part.title()}",
        "  " + ", ".join(f"{value:,} {name.replace('_', ' ')}" for name, value in counts.items()),
    ]
    if part.index_damage():
        lines.append("  its text and token index is INCOMPLETE")
    layers_by_details: dict[str, list[str]] = defaultdict(list)
    stored = part.array_names()
    for name in (name for layer in layer_order for name in stored if name.layer == layer):
        array = part.array(name)
        details = "INCOMPLETE"
        if array is not None:
            layout = array.layout
            missing = len(array.damage(deep=False))
            state = f"INCOMPLETE ({missing} of {layout.shards} shards)" if missing else "complete"
            size = human_bytes(layout.rows * layout.row_bytes)
            details = f"({layout.rows}, {layout.width}) {layout.dtype}, {size} each, {state}"
        contents = name.pooling or (array.layout.axis if array else "tokens")
        layers_by_details[f"{contents}, {details}"].append(name.layer)
    return lines + [
        f"  layers {', '.join(layers)}: {details}" for details, layers in layers_by_details.items()
    ]
