"""Parquet files, folders, globs and Hive trees, local or on an object store."""
