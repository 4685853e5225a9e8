"""Tasks of the `mteb` package, which loads and scores them. It is imported only on use."""
