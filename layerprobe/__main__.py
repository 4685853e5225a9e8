"""`python -m layerprobe`."""

from layerprobe.cli import main

main()
