"""Plans and runs the grid of encoders, layers, poolings and tasks."""
