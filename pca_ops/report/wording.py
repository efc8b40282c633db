"""Numbers and names as the page writes them."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from hashlib import sha256

from pca_ops.report.content import MAX_TEXT


def percent(share: float) -> str:
    """Write a share as a percentage that is never rounded to all or to nothing."""
    if 0 < share < 1e-6:
        return "<0.0001%"
    if 0 < share < 0.001:
        return f"{100 * share:.2g}%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "1,200 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def component_names(numbers: Iterable[int]) -> str:
    """Name components, with three or more in a row as a range: "pc_1, pc_2 and pc_81 to pc_96"."""
    stretches: list[list[int]] = []
    for number in numbers:
        if stretches and stretches[-1][-1] == number - 1:
            stretches[-1].append(number)
        else:
            stretches.append([number])
    names = []
    for stretch in stretches:
        if len(stretch) > 2:
            names.append(f"pc_{stretch[0]} to pc_{stretch[-1]}")
        else:
            names.extend(f"pc_{number}" for number in stretch)
    if len(names) > 1:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return "".join(names)


def component_range(first: int, last: int) -> str:
    """Name the components from one number to another."""
    if last - first > 1:
        return f"pc_{first} to pc_{last}"
    return component_names(range(first, last + 1))


def storable(text: str) -> str:
    """Keep a name as it is, except where a report cannot hold it.

    Control characters become escapes, since they are invisible and PostgreSQL's JSON refuses a NUL. Text beyond the
    limit loses its middle, and gains a hash that tells it from others with the same ends.
    """
    text = "".join(_visible(character) for character in text)
    if len(text) <= MAX_TEXT:
        return text
    middle = f"…{sha256(text.encode()).hexdigest()[:8]}…"
    end = (MAX_TEXT - len(middle)) // 2
    return text[:end] + middle + text[-end:]


def _visible(character: str) -> str:
    if unicodedata.category(character) in ("Cc", "Cs"):  # controls, and halves of surrogate pairs
        return character.encode("unicode_escape").decode()
    return character
