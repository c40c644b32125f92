"""Paths on a disk or on S3, leases, and run folders."""

from pnn_dist.storage.paths import (
    absolute,
    as_json,
    check_access,
    children,
    content_version,
    copy_folder,
    digest,
    exists,
    file_digest,
    fingerprint,
    info,
    is_local,
    locate,
    move,
    on_disk,
    parquet,
    read,
    read_json,
    read_table,
    remove,
    replacing,
    size,
    write,
    write_json,
    write_table,
)

__all__ = [
    "absolute", "as_json", "check_access", "children", "content_version", "copy_folder", "digest", "exists",
    "file_digest", "fingerprint", "info", "is_local", "locate", "move", "on_disk", "parquet", "read", "read_json",
    "read_table", "remove", "replacing", "size", "write", "write_json", "write_table",
]  # fmt: skip
