"""Cells that hold an image or name its file. `embed.pictures` decodes them."""

import os

import pyarrow as pa

from pnn_dist import storage
from pnn_dist.errors import InputError

MAX_BYTES = 256 * 2**20


class BadImage(InputError):
    pass


def located(path: str | None, origin: str) -> str | None:
    """A relative path starts at the folder of the file `origin` if it is found there, and else at the current one."""
    if not path or not storage.is_local(path):
        return path or None
    beside = os.path.join(os.path.dirname(origin), path)
    return beside if origin and storage.exists(beside) else storage.absolute(path)


def content(image: str | bytes) -> bytes:
    if isinstance(image, bytes):
        return image
    found = storage.info(path := storage.absolute(image))
    if not found.is_file:
        raise BadImage(f"there is no file {image!r}.")
    if found.size > MAX_BYTES:
        raise BadImage(f"the file is larger than the limit of {MAX_BYTES // 2**20} MB.")
    return storage.read(path)


def of_struct(cell: pa.StructScalar, origin: str) -> bytes | None:
    """As Hugging Face's `datasets` stores an image: its bytes, or else its path."""
    fields = cell.as_py() or {"bytes": None}
    image = fields["bytes"] or located(fields.get("path"), origin)
    return content(image) if image else None
