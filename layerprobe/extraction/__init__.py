"""From text to a store and back to sentence vectors: hooks, batches and the pipeline."""
