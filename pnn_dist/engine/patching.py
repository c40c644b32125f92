"""Changes to another library's attributes, or to the environment, that last for one block."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager


@contextmanager
def replaced(target: object, **attributes: object) -> Iterator[None]:
    """An attribute that the target does not have is an error, so a library that has moved is noticed at once."""
    with ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Afterwards the whole environment is as it was, whatever else the block has set."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
