"""What the databases share that are reached through SQLAlchemy."""
