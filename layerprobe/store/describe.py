"""A store's contents in words, for `layerprobe info`."""

from collections import defaultdict

from layerprobe.core.files import StoragePath
from layerprobe.core.units import human_bytes
from layerprobe.store.part import Part
from layerprobe.store.root import Header, parts_of


def describe_store(path: StoragePath, header: Header) -> str:
    """Provenance, then each part with its arrays. It checks records and sizes, not content."""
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


def _describe_part(part: Part, order: list[str]) -> list[str]:
    counts = {name: value for name, value in part.summary().items() if isinstance(value, int)}
    lines = [
        f"part {part.title()}",
        "  " + ", ".join(f"{value:,} {name.replace('_', ' ')}" for name, value in counts.items()),
    ]
    if part.index_damage():
        lines.append("  its text and token index is INCOMPLETE")
    alike: dict[str, list[str]] = defaultdict(list)
    stored = part.array_names()
    for name in (name for layer in order for name in stored if name.layer == layer):
        array, what = part.array(name), "INCOMPLETE"
        if array is not None:
            layout, missing = array.layout, len(array.damage(deep=False))
            state = f"INCOMPLETE ({missing} of {layout.shards} shards)" if missing else "complete"
            size = human_bytes(layout.rows * layout.row_bytes)
            what = f"({layout.rows}, {layout.width}) {layout.dtype}, {size} each, {state}"
        alike[f"{name.pooling or (array.layout.axis if array else 'tokens')}, {what}"].append(
            name.layer
        )
    return lines + [f"  layers {', '.join(layers)}: {what}" for what, layers in alike.items()]
