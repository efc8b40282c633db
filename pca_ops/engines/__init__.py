"""Engines run the core's work over a source's rows."""
