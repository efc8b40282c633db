"""Delta tables, whose logs deltalake interprets."""
