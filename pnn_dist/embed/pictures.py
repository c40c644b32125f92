"""Image files as upright 8-bit RGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from pnn_dist.data.columns import ROW, CellError
from pnn_dist.data.images import BadImage, content

MAX_PIXELS = 64_000_000
MAX_ASPECT = 100  # a model scales the shorter side up, so a thin strip of a few bytes would take gigabytes
FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")  # none of them runs another program


@contextmanager
def opened(image: str | bytes) -> Iterator[Image.Image]:
    """With its header checked, and its pixels not yet read."""
    try:
        with warnings.catch_warnings(action="ignore"):
            picture: Image.Image = Image.open(io.BytesIO(content(image)), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if max(picture.size) > MAX_ASPECT * min(picture.size):
            raise BadImage(f"one side of the image is longer than the limit of {MAX_ASPECT} times the other.")
        yield picture
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"the image has more pixels than the limit of {MAX_PIXELS:,}.") from None
    except (OSError, SyntaxError, ValueError):
        raise BadImage(f"this is not a whole image in one of the formats {', '.join(FORMATS)}.") from None


def check_headers(table: pa.Table, name: str) -> int:
    """Of the images in one column of a typed table. Returns the number of their pixels."""
    pixels = 0
    for row, image in zip(table[ROW].to_pylist(), table[name].to_pylist()):
        try:
            with nullcontext() if image is None else opened(image) as picture:
                pixels += picture.width * picture.height if picture else 0
        except BadImage as error:
            raise CellError(name, row, str(error)) from None
    return pixels


def decode(image: str | bytes) -> Image.Image:
    """Transparency goes on white. A deep image is scaled by the bits that it uses, as scans rarely use all 16."""
    with opened(image) as picture:
        picture = ImageOps.exif_transpose(picture)
        picture.load()
    if picture.mode.startswith(("I", "F")):
        levels = np.nan_to_num(np.asarray(picture, np.float32)).clip(0)
        white = next(top for top in (1, 255, 1023, 4095, 16383, 65535, levels.max()) if levels.max() <= top)
        picture = Image.fromarray((levels * 255 / white).round().astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")
