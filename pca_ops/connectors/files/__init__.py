"""Paths on a disk or an object store, and what each kind of storage can promise."""
