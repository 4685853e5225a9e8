"""Activations that were made elsewhere, as an encoder whose input is a row's number."""
