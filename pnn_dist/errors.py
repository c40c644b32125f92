"""The one error that a user can mend."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad data or settings. The message names the column, row or setting, and the remedy."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(item) for item in items]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def unavailable(name: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot load the model {name!r} ({type(error).__name__}). "
        "Check its name and your access to the Hugging Face hub, or name another model or a folder."
    )
