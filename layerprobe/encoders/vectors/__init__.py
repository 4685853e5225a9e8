"""Static word vectors, and the power means built on them."""
