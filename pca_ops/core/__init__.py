"""The mathematics: NumPy and SciPy, with no I/O."""
