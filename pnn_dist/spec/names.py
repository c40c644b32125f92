"""How the names of columns and the labels of categories are compared."""

import unicodedata

NORMALISED_UP_TO = 200  # characters. Normalising a longer run of combining marks would take quadratic time.


def tidy(name: str) -> str:
    """Return the name with single spaces and in Unicode's normal form."""
    return " ".join((unicodedata.normalize("NFKC", name) if len(name) <= NORMALISED_UP_TO else name).split())


def fold(name: str) -> str:
    """Return the `tidy` name without its letter case."""
    return tidy(name).casefold()
