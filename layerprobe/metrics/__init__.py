"""Defines each metric once: its value, its resampled form, its title and its range."""
