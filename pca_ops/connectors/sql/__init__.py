"""Tables and queries: PostgreSQL through ADBC, every other database through SQLAlchemy."""
