"""What the terminal shows while a command works."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text


class Progress:
    """Silent unless `shown`. Off a terminal, notes are printed now and then in place of a spinner."""

    def __init__(self, *, shown: bool = False) -> None:
        self.console = Console(stderr=True, quiet=not shown, markup=False, highlight=False, soft_wrap=True)
        self._status: Status | None = None
        self._name = self._note = ""
        self._printed = 0.0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._name, self._note, self._printed = name, "", (start := time.perf_counter())
        with self.console.status(Text(name)) as self._status:
            yield
        self.console.print(f"✓ {name:<12}{time.perf_counter() - start:6.1f} s  {self._note}".rstrip())

    def note(self, text: str) -> None:
        self._note = text
        if self._status:
            self._status.update(Text(f"{self._name}: {text}"))
        if not self.console.is_terminal and time.perf_counter() > self._printed + 10:
            self._printed = time.perf_counter()
            self.console.print(f"  {self._name}: {text}")

    def reused(self, name: str) -> None:
        self.console.print(f"✓ {name:<12}already done")
