"""Iceberg tables, whose catalogs and metadata PyIceberg handles."""
