"""A folder of published versions, of which one is current.

A version is written whole before `current.json` names it, and that one file is replaced atomically, on S3 too.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pnn_dist import storage
from pnn_dist.bundle.format import copy_whole, read
from pnn_dist.bundle.model import Bundle
from pnn_dist.display.progress import Progress
from pnn_dist.errors import InputError
from pnn_dist.spec import Settings
from pnn_dist.storage.run import open_run


class Pointer(Settings):
    current: str
    earlier: list[str]
    """What rolling back returns to, the latest first."""


@dataclass(frozen=True)
class Registry:
    folder: str

    @property
    def _pointer(self) -> str:
        return f"{self.folder}/current.json"

    def history(self) -> list[str]:
        """The current version and then the earlier ones. It is empty for a folder that is not a registry."""
        if not storage.exists(self._pointer):
            return []
        try:
            pointer = Pointer.model_validate_json(storage.read(self._pointer))
        except ValueError:
            raise InputError(f"{self._pointer} is damaged. Delete it, and promote a run again.") from None
        return [pointer.current, *pointer.earlier]

    def version(self, name: str) -> Bundle:
        if (bundle := read(f"{self.folder}/versions/{name}")).id != name:
            raise InputError(f"{bundle.folder} holds the model {bundle.id}. Promote the run of {name} again.")
        return bundle

    @contextmanager
    def _editing(self) -> Iterator[list[str]]:
        """The history, under a lock. What the block makes of it takes effect if its first version opens."""
        with open_run(self.folder, "promote", Progress(shown=False)) as run:
            yield (history := self.history())
            self.version(history[0])
            run.check_lock()
            storage.write_json(self._pointer, Pointer(current=history[0], earlier=history[1:]))

    def publish(self, bundle: Bundle) -> None:
        with self._editing() as history:
            try:
                self.version(bundle.id)
            except InputError:
                copy_whole(bundle, f"{self.folder}/versions/{bundle.id}/model")
            if storage.exists(metrics := f"{os.path.dirname(bundle.folder)}/metrics.json"):
                storage.write(f"{self.folder}/versions/{bundle.id}/metrics.json", storage.read(metrics))
            if history[:1] != [bundle.id]:
                history.insert(0, bundle.id)

    def latest_whole(self, names: list[str]) -> Bundle | None:
        for name in names:
            with suppress(InputError):
                return self.version(name)
        return None

    def roll_back(self) -> Bundle:
        """To the latest earlier version that is not damaged."""
        nothing = InputError(f"{self.folder} has no earlier version to roll back to.")
        if not self.history():  # before the lock makes a folder
            raise nothing
        with self._editing() as history:
            if not (bundle := self.latest_whole(history[1:])):
                raise nothing
            del history[: history.index(bundle.id, 1)]
        return bundle


def load(path: str | os.PathLike[str]) -> Bundle:
    """Open a saved model, without starting Ray.

    Parameters
    ----------
    path
        The folder of a run, a bundle or a registry, on a disk or on S3.

    Returns
    -------
    The model, or the registry's current version.

    Examples
    --------
    >>> [column.name for column in load("runs/mailing").columns]
    ['history', 'recency']
    """
    storage.check_access(root := storage.absolute(path))
    history = Registry(root).history()
    return Registry(root).version(history[0]) if history else read(root)
