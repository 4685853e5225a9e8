"""Tasks and text: the catalogue, file readers and the starter suite."""
