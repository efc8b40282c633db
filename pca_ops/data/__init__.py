"""Rows in Arrow and in NumPy: choosing columns, making blocks of numbers, and laying out the output."""
