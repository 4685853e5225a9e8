"""From predictions to conclusions: intervals, paired tests, and the choice of a layer."""
