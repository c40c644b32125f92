"""Which files a path, a folder or a glob names. No file that may hold rows is passed over in silence."""

import glob
import os
import re
from itertools import takewhile

from fsspec.utils import glob_translate

from pnn_dist import storage
from pnn_dist.data.files import TABLE_ENDINGS, ending
from pnn_dist.errors import InputError

# By Hadoop's convention, a leading dot or underscore marks what is no data. `_day=1` and `_2024.csv` are data, though.
HIDDEN = re.compile(r"/(\.|~\$|_[^/=]*/)|/_[^/]*(?<!\.csv)(?<!\.tsv)(?<!\.parquet)(?<!\.jsonl)$|\$folder\$$")
NOT_ROWS = re.compile(
    r"(?i)\.(png|jpe?g|tiff?|webp|bmp|gif|ppm|md|pdf|html|docx|py|ipynb|r|sql|sh|ya?ml|log|crc|metadata)$"
    r"|(/(readme|licen[cs]e|notes|metadata|schema|dataset_info|state)|manifest(\.csv)?)(\.txt|\.json)?$"
)
# What marks a table whose folder also holds deleted and replaced rows, which only its own log can tell apart.
TABLE_FORMATS = {
    "Delta": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json*",
    "Paimon": "snapshot/snapshot-*",
}


def _table_format(folder: str) -> str | None:
    def has(mark: str) -> bool:
        inner, _, pattern = mark.partition("/")
        return not storage.info(path := f"{folder}/{inner}").is_file and bool(storage.children(path, pattern or "*"))

    return next((name for name, mark in TABLE_FORMATS.items() if has(mark)), None)


def _refuse_parts_of_tables(root: str, below: list[str], found: list[str]) -> None:
    """Refuse `found` files that belong to a table `below` the root, or to one of which the root is a partition."""
    marks = {mark.split("/")[0] for mark in TABLE_FORMATS.values()}
    folders = {root, *(os.path.dirname(path) for path in below if os.path.basename(path) in marks)}
    while ("=" in os.path.basename(root) or root.endswith("/data")) and not re.fullmatch(r"s3://[^/]*", root):
        folders.add(root := os.path.dirname(root))
    for folder in sorted(folders):
        if any(path.startswith(f"{folder}/") for path in found) and (name := _table_format(folder)):
            remedy = "Name that folder itself."
            if name != "Delta":
                remedy = "Export it as Parquet with the engine that wrote it, or in Python pass it as a frame."
            raise InputError(f"{folder} holds a table in the {name} format, whose files include deleted rows. {remedy}")


def find(data: str, *, outside: str | None = None) -> list[str]:
    """The files that `data` names, in order, less any in the folder `outside`. A Delta table counts as one file."""
    storage.check_access(data := storage.absolute(data))
    if storage.info(data).is_file or _table_format(data) == "Delta":
        return [data]
    is_glob = not storage.exists(data)
    root = "/".join(takewhile(lambda part: not (is_glob and glob.has_magic(part)), data.split("/")))
    below = [path for path in storage.children(root, recursive=True) if not path.startswith(f"{outside}/")]
    wanted = re.compile(glob_translate(data)).match if is_glob else lambda path: not NOT_ROWS.search(path)
    found = [path for path in filter(wanted, below) if not HIDDEN.search(path.removeprefix(root))]
    found = [path for path in found if storage.info(path).size]
    _refuse_parts_of_tables(root, below, found)
    if not found:
        raise InputError(f"Found no CSV, Parquet, JSON Lines or xlsx file at {data}.")
    if not is_glob and (unknown := next((path for path in found if ending(path) not in TABLE_ENDINGS), None)):
        raise InputError(
            f"{unknown} may hold rows, but is in no format that can be read. Convert it to Parquet or CSV, move it, "
            f"or name the other files with a glob such as '{data}/*.csv'."
        )
    return found
