"""Tables and queries. A database is a driver, which moves Arrow, and a dialect, which holds its differences."""
