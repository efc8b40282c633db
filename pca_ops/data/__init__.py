"""Sources and sinks: from Parquet and databases to blocks of numbers, and back."""
