"""Shows a run to its reader: findings, tables, figures and the HTML page."""
