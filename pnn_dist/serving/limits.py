"""What one request may hold, and the refusals that have a status of their own."""

from pnn_dist.data.columns import MAX_TEXT
from pnn_dist.embed.pictures import MAX_PIXELS
from pnn_dist.errors import InputError

MAX_BYTES = 32 * 2**20
MAX_JSON_ROWS = 10_000
MAX_JSON_NESTED = 200_000  # objects, and as many lists
MAX_JSON_VALUES = 4_000_000  # beside those of the model's vectors
MAX_SPELT_VALUES = 1_000_000  # in a request whose values are not all plain
MAX_ARROW_ROWS = 100_000
MAX_ARROW_BATCHES = 10_000
MAX_REQUEST_PIXELS = 8 * MAX_PIXELS
HELD_BYTES = 8 * MAX_BYTES  # of all the requests in one replica
UPLOAD_SECONDS = 60  # or stalled callers would fill the queue

LIMITS = {
    "bytes": MAX_BYTES,
    "json_rows": MAX_JSON_ROWS,
    "arrow_rows": MAX_ARROW_ROWS,
    "text_characters": MAX_TEXT,
    "image_pixels": MAX_PIXELS,
}


class TooLarge(InputError):
    pass


class Overloaded(Exception):
    pass


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise TooLarge(f"A request may hold {MAX_BYTES // 2**20} MB. Send the rows in several.")


def check_rows(count: int, most: int) -> None:
    if count > most:
        raise TooLarge(f"A request in this format may hold {most:,} rows. Send them in several.")
