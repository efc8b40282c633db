"""Real data for the demo and the examples. CREDIT.txt, beside this file, gives its source and licence."""

from pathlib import Path

DIGITS = Path(__file__).with_name("digits.parquet")  # image_id, digit, pixel_0_0 … pixel_7_7
