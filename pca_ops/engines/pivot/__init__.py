"""A long table as a source of sparse rows."""
