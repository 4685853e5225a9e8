"""Runs an encoder over text into a store, and reads sentence and word vectors back from it."""
