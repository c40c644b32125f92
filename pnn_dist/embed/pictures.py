"""Image files as upright 8-bit RGB."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from pnn_dist import storage
from pnn_dist.data.columns import ROW, CellError, Column
from pnn_dist.embed.tabular import replaced
from pnn_dist.errors import InputError

MAX_PIXELS = 64_000_000
MAX_BYTES = 256 * 2**20
FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")  # none of them runs another program


class BadImage(InputError):
    pass


def with_full_paths(table: pa.Table, columns: Iterable[Column], origin: str) -> pa.Table:
    """A relative image path starts at the folder of the file `origin` if it is found there, and else at this one."""

    def full(path: str | None) -> str | None:
        if not path or not storage.is_local(path):
            return path or None
        beside = os.path.join(os.path.dirname(origin), path)
        return beside if storage.exists(beside) else storage.absolute(path)

    for name in (column.name for column in columns if column.kind == "image"):
        if pa.types.is_large_string(table[name].type):
            table = replaced(table, name, pa.array(map(full, table[name].to_pylist()), pa.large_string()))
    return table


def content(image: str | bytes) -> bytes:
    if isinstance(image, bytes):
        return image
    found = storage.info(path := storage.absolute(image))
    if not found.is_file:
        raise BadImage(f"there is no file {image!r}.")
    if found.size > MAX_BYTES:
        raise BadImage(f"the file is larger than the limit of {MAX_BYTES // 2**20} MB.")
    return storage.read(path)


@contextmanager
def opened(image: str | bytes) -> Iterator[Image.Image]:
    """With its header checked, and its pixels not yet read."""
    try:
        with warnings.catch_warnings(action="ignore"):
            picture: Image.Image = Image.open(io.BytesIO(content(image)), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield picture
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"the image has more pixels than the limit of {MAX_PIXELS:,}.") from None
    except (OSError, SyntaxError, ValueError):
        raise BadImage(f"this is not a whole image in one of the formats {', '.join(FORMATS)}.") from None


def check_headers(table: pa.Table, name: str) -> None:
    """Of the images in one column of a typed table."""
    for row, image in zip(table[ROW].to_pylist(), table[name].to_pylist()):
        try:
            with nullcontext() if image is None else opened(image):
                pass
        except BadImage as error:
            raise CellError(name, row, str(error)) from None


def decode(image: str | bytes) -> Image.Image:
    """Transparency goes on white. A deep image is scaled by the bits that it uses, as scans rarely use all 16."""
    with opened(image) as picture:
        picture = ImageOps.exif_transpose(picture)
        picture.load()
    if picture.mode.startswith(("I", "F")):
        levels = np.nan_to_num(np.asarray(picture, float)).clip(0)
        white = next(top for top in (1, 255, 1023, 4095, 16383, 65535, levels.max()) if levels.max() <= top)
        picture = Image.fromarray((levels * 255 / white).round().astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")
