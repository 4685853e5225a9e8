"""Planning and running the grid of encoders, layers, poolings and tasks."""
