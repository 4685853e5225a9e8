"""Any torch module, live or from another package."""
