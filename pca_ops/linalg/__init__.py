"""Linear algebra on blocks of rows: summaries, solvers and samples. NumPy and SciPy, with no I/O."""
