"""Files on a local disk or on S3, named by strings: an absolute path or an `s3://` address."""

import errno
import hashlib
import io
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
from pydantic_core import to_jsonable_python

from pnn_dist.errors import InputError


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path)
    if path.startswith("s3://"):
        return path.rstrip("/")
    if not is_local(path):
        raise InputError(f"Cannot use {path!r}: give a local path or an s3:// address.")
    return os.path.abspath(os.path.expanduser(path))


def locate(path: str) -> tuple[pafs.FileSystem, str]:
    """The file system that holds `path`, and the path inside it."""
    if is_local(path):
        return pafs.LocalFileSystem(), path
    from pnn_dist.storage import s3

    inner = path.removeprefix("s3://")
    return s3.filesystem(inner.split("/")[0]), inner


def check_access(path: str, *, write: bool = False) -> None:
    """Name what is missing before any work starts. A local disk says that clearly enough itself."""
    if not is_local(path):
        from pnn_dist.storage import s3

        s3.check_access(path, write=write)


def info(path: str) -> pafs.FileInfo:
    fs, inner = locate(path)
    return fs.get_file_info(inner)


def exists(path: str) -> bool:
    return info(path).type != pafs.FileType.NotFound


def children(folder: str, pattern: str = "*", *, recursive: bool = False) -> list[str]:
    """The sorted paths in `folder` whose names match. A missing folder is empty."""
    fs, inner = locate(folder)
    found = fs.get_file_info(pafs.FileSelector(inner, allow_not_found=True, recursive=recursive))
    return sorted(folder + entry.path.removeprefix(inner) for entry in found if fnmatch(entry.base_name, pattern))


def remove(path: str) -> None:
    fs, inner = locate(path)
    if info(path).is_file:
        fs.delete_file(inner)
    elif exists(path):
        fs.delete_dir(inner)


def move(source: str, target: str) -> None:
    """Within one file system."""
    fs, inner = locate(source)
    fs.move(inner, locate(target)[1])


def copy_folder(source: str, target: str) -> None:
    for path in children(source, recursive=True):
        if info(path).is_file:
            write(target + path.removeprefix(source), read(path))


def read(path: str) -> bytes:
    fs, inner = locate(path)
    with fs.open_input_file(inner) as file:
        return file.read()


@contextmanager
def replacing(path: str, allowed: int = 0o777) -> Iterator[pa.NativeFile]:
    """A stream whose bytes appear at `path` all at once, only if the block ends well, with `allowed` permissions."""
    fs, inner = locate(path)
    folder = os.path.dirname(inner) if is_local(path) else tempfile.gettempdir()
    draft = Path(folder, f".{uuid.uuid4().hex}.draft")
    try:
        os.makedirs(folder, exist_ok=True)
        draft.touch(0o666 & allowed if is_local(path) else 0o600)
        with pa.OSFile(str(draft), "wb") as file:
            yield file
        if is_local(path):
            draft.replace(path)
        else:
            pafs.copy_files(str(draft), inner, destination_filesystem=fs)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(f"The disk of {folder} is full. Make room, and run the same command again.") from None
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            draft.unlink()


def write(path: str, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read_json(path: str) -> Any:
    return json.loads(read(path))


def as_json(content: object) -> bytes:
    return json.dumps(to_jsonable_python(content, inf_nan_mode="null"), indent=1).encode()


def write_json(path: str, content: object) -> None:
    write(path, as_json(content))


def parquet(path: str) -> pq.ParquetFile:
    fs, inner = locate(path)
    return pq.ParquetFile(inner, filesystem=fs, coerce_int96_timestamp_unit="us")  # nanoseconds end in 2262


def read_table(path: str, columns: list[str] | None = None) -> pa.Table:
    return parquet(path).read(columns)


def write_table(path: str, table: pa.Table, allowed: int = 0o777) -> None:
    with replacing(path, allowed) as file:
        pq.write_table(table, file, use_dictionary=False)


@contextmanager
def on_disk(path: str) -> Iterator[str]:
    """A local path with the file's content, for libraries that take nothing else."""
    if is_local(path):
        yield path
        return
    fs, inner = locate(path)
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, os.path.basename(inner))
        pafs.copy_files(inner, copy, source_filesystem=fs)
        yield copy


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: str) -> str:
    fs, inner = locate(path)
    with fs.open_input_file(inner) as file:
        return hashlib.file_digest(io.BufferedReader(file, 2**23), "sha256").hexdigest()


def content_version(path: str) -> str:
    """A name for the content of a file or a folder, which sizes and times are not. S3 keeps one for each object."""
    if not info(path).is_file:
        return fingerprint([content_version(each) for each in children(path) if info(each).is_file])
    fs, inner = locate(path)
    with fs.open_input_file(inner) as file:
        return file.metadata().get("ETag", b"").decode() or file_digest(path)


def size(path: str) -> int:
    """Of a file, or of all the files in a folder."""
    return sum(info(each).size or 0 for each in ([path] if info(path).is_file else children(path, recursive=True)))


def fingerprint(*inputs: object) -> str:
    """A short name for anything that JSON can hold, settings included."""
    return digest(json.dumps(to_jsonable_python(inputs), sort_keys=True).encode())[:16]
