"""What a run shows its reader: findings, tables, figures and the HTML page."""
