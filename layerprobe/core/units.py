"""Sizes and durations, written for people."""


def human_bytes(count: float) -> str:
    """Format a number of bytes, as in '1.4 GB'."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
