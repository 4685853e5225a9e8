"""Utilities that every package shares: errors, logging, files, downloads, devices and arrays."""
