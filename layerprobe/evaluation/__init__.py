"""Protocols, validation schemes and metrics."""
