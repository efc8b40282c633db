"""Stored models and summaries, in a folder or a database."""
