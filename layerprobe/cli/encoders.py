"""The commands that inspect an encoder: `layers` and `check`."""

from typing import Any

from typer import Exit

from layerprobe.cli.options import EncoderArgument, takes
from layerprobe.core.messages import logger


@takes("weights", "options", "device", "precision", device={"default": "cpu"})
def layers(encoder: EncoderArgument, **options: Any) -> None:
    """List an encoder's layers and their widths.

    These are the names that --layers takes.

    Examples:
      layerprobe layers bert-base-uncased
    """
    from layerprobe.extraction.settings import Settings

    spec = Settings(**options).open_encoder(encoder).layer_spec
    size = max(12, *(len(name) + 2 for name in spec.widths))
    print(f"{'layer':<{size}}{'width':>6}  axis")
    for name, width in spec.widths.items():
        line = f"{name:<{size}}{width:>6}  {spec.axis(name)}"
        if count := spec.head_count(name):
            line += f"  (head0 to head{count - 1}, each {width // count} wide)"
        print(line)
    logger.info(f"Default pooling: {spec.pooling}")


@takes("weights", "options", "device")
def check(encoder: EncoderArgument, **options: Any) -> None:
    """Check that an encoder computes the right vectors.

    It compares them with any values that the encoder's authors published, and tests that a text's
    vector does not depend on its batch. Exits with 1 if a check fails.

    Examples:
      layerprobe check elmo
    """
    from layerprobe.extraction.settings import Settings
    from layerprobe.reproduce.check import run_checks

    findings = list(run_checks(encoder, Settings(**options)))
    for status, text in findings:
        print(f"{status:<8}{text}")
    if any(status == "FAILED" for status, _ in findings):
        raise Exit(1)
