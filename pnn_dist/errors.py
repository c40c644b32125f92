"""The one error that a user can mend, and the wording of its messages."""

import difflib
import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Guard = Callable[[], AbstractContextManager[object]]  # what a check runs under, which may catch its error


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


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or nothing if none is close."""
    return "".join(f" Did you mean {each!r}?" for each in difflib.get_close_matches(name, list(known), 1))


def suggesting_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Make the TypeError for a mistyped keyword suggest the right one, as Python itself does only from 3.13."""
    known = inspect.signature(function).parameters

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords.keys() - known.keys():
            raise TypeError(f"{function.__name__}() has no keyword {name!r}.{did_you_mean(name, known)}")
        return function(*arguments, **keywords)

    return checked
