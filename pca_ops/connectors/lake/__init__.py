"""What Delta and Iceberg share. Spark's executors import this, and so it imports neither format's library."""
