"""Trainers on plain arrays."""
