"""Draws workloads. No choice here looks at how either contender would do the job."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

NARROWEST, WIDEST = 10, 20_000
FACTORS = 400  # The spectrum falls over this many directions, and is flat beyond them.
# Each workload takes a few seconds, so that starting Python does not decide it, and twenty take ten minutes.
_MEGABYTES = (450, 750)
_MOST_PRODUCTS = 1.5e12  # rows × width² × bytes a value, for the widths at which a scatter matrix is practical
_MOST_COLUMN_CHUNKS = 300_000
_MOST_FILES = 2000
_MIXED_UP_TO = 300  # columns of numbers, in a table that also has text
_FRACTIONS_UP_TO = 2000  # features. Beyond that, scikit-learn finds a fraction only by a full SVD, in minutes.
_VALUE_BYTES = {"float64": 8, "float32": 4, "int32": 8, "int64": 8}  # Integers are decomposed as float64.


@dataclass(frozen=True)
class Shape:
    """A source, and the job to run on it."""

    seed: int
    rows: int
    width: int
    dtype: str
    decay: float  # The j-th variance is 1 / j**decay.
    n_components: int | float
    is_list: bool = False
    unit_length: bool = False  # as embeddings are
    writer: str = "pyarrow"
    codec: str = "snappy"
    group_rows: int | None = None  # None for the writer's default
    files: int = 1
    keys: tuple[str, ...] = ("id",)
    missing: str = "error"
    scale: bool = False
    levels: tuple[int, ...] = ()  # for each text column that stands beside the numbers

    def __str__(self) -> str:
        kind = f"{self.dtype} lists" if self.is_list else self.dtype
        if self.levels:
            kind += f" and {len(self.levels)} text columns with {sum(self.levels)} levels"
        parts = [f"{self.rows:,} × {self.width:,} {kind}", f"decay {self.decay}", f"k={self.n_components}"]
        parts.append(f"{self.writer} {self.codec}")
        if self.unit_length:
            parts.append("unit length")
        if self.group_rows:
            parts.append(f"groups of {self.group_rows:,}")
        if self.files > 1:
            parts.append(f"{self.files:,} files")
        if self.keys:
            parts.append(f"keys {'+'.join(self.keys)}")
        if self.missing != "error":
            parts.append(f"missing={self.missing}")
        if self.scale:
            parts.append("scale")
        return ", ".join(parts)

    def options(self) -> dict[str, Any]:
        """The job, less its locations."""
        choices = {"n_components": self.n_components, "missing": self.missing, "scale": self.scale}
        if self.levels:
            choices["categorical"] = [f"c_{index}" for index in range(len(self.levels))]
        return {"features": ["f_*"], "keys": list(self.keys), **choices}


def variances(width: int, decay: float) -> np.ndarray:
    """The spectrum that the data is made with."""
    return np.minimum(np.arange(1, width + 1), FACTORS) ** -decay


def draw(seed: int, count: int, size: float = 1.0) -> list[Shape]:
    """`count` workloads, whose rows are multiplied by `size`.

    Each takes its width from another equal part of the logarithmic range, so that every seed covers all of it.
    """
    random = Random(seed)
    shares = [(index + random.random()) / count for index in range(count)]
    widths = [round(NARROWEST * (WIDEST / NARROWEST) ** share) for share in shares]
    return [_shape(random.getrandbits(32), width, size) for width in widths]


def _shape(seed: int, width: int, size: float) -> Shape:
    random = Random(seed)
    is_list = width >= 64 and random.random() < 0.35
    if is_list:
        dtype = random.choices(["float32", "float64"], [4, 1])[0]
    else:
        dtype = random.choices(list(_VALUE_BYTES), [4, 4, 1, 1])[0]
    levels: tuple[int, ...] = ()
    if not is_list and width <= _MIXED_UP_TO and random.random() < 0.4:
        levels = tuple(_between(random, 2, 50) for _ in range(random.randint(2, 12)))
    row_bytes = (width + sum(levels) // 2) * _VALUE_BYTES[dtype]  # Only one of the sides spells the indicators out.
    rows = min(random.uniform(*_MEGABYTES) * 1e6 / row_bytes, _MOST_PRODUCTS / row_bytes / min(width, 2500))
    rows = max(600, int(rows * size))

    decay = round(random.uniform(0.3, 2), 1)
    n_components: int | float = _between(random, 2, min(width // 2, 256))
    if width <= _FRACTIONS_UP_TO and random.random() < 0.3:
        spectrum = variances(width, decay)
        n_components = min(0.99, max(0.05, round(float(spectrum[:n_components].sum() / spectrum.sum()), 2)))

    most_groups = min(rows // 1000, _MOST_COLUMN_CHUNKS // (1 if is_list else width))
    files, group_rows = 1, None
    if most_groups >= 2:
        layout = random.choices(["default", "groups", "files"], [4, 3, 3])[0]
        if layout == "groups":
            group_rows = rows // _between(random, 2, most_groups)
        elif layout == "files":
            files = _between(random, 2, min(most_groups, _MOST_FILES))
    return Shape(
        seed=seed,
        rows=rows,
        width=width,
        dtype=dtype,
        is_list=is_list,
        unit_length=is_list and random.random() < 0.6,
        decay=decay,
        n_components=n_components,
        writer=random.choice(["pyarrow", "polars", "duckdb"]),
        codec=random.choices(["snappy", "zstd", "lz4", "uncompressed"], [4, 4, 1, 1])[0],
        group_rows=group_rows,
        files=files,
        keys=random.choice([(), ("id",), ("id",), ("name",), ("id", "name", "at")]),
        missing=random.choices(["error", "drop", "mean"], [7, 1.5, 1.5])[0],
        scale=random.random() < 0.3,
        levels=levels,
    )


def _between(random: Random, low: int, high: int) -> int:
    """A count whose logarithm is uniform."""
    return round(math.exp(random.uniform(math.log(low), math.log(high))))
