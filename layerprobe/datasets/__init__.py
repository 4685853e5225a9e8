"""Tasks and their labelled text: SentEval's, the synthetic starter suite, and the user's own."""
