"""What a command may write: it replaces only its own earlier output, and keeps rows as private as they were."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pnn_dist import storage
from pnn_dist.errors import InputError

PRIVATE = 0o700
# How each kind of output that is text begins.
OPENINGS = {
    "evaluate": r'(?s)\{\n "verdict": (?!.*"importance": )',
    "explain": (
        r'├─ |everyone  →  |\{\n  "rows": \d+,\n  "(column|treatment)"|(?s:<svg.*id="pnn-tree")'
        r"|CASE\n  WHEN (COALESCE|NULLIF)\(|CASE WHEN .* END\n\Z|('.*'|[-\d.E]+|TRUE|FALSE)\n\Z"
    ),
}


def begins_as(command: str) -> Callable[[str], bool]:
    def is_own(path: str) -> bool:
        text = storage.read(path).decode(errors="replace") if storage.info(path).size < 2**25 else ""
        return bool(re.match(OPENINGS[command], text))

    return is_own


def check_replaceable(out: str, command: str, is_own: Callable[[str], bool], *, overwrite: bool) -> None:
    if not storage.exists(out):
        return
    if not (os.path.isfile(out) if storage.is_local(out) else storage.info(out).is_file):
        raise InputError(f"{out} is not a file. Give another --out.")
    if storage.info(out).size and not overwrite and not is_own(out):
        raise InputError(
            f"{out} exists, and is not an earlier output of `pnn {command}`. Give another --out, or add --overwrite."
        )


def check_not_input(out: str, inputs: Sequence[str]) -> None:
    """Under any name: through a link, or inside a table that is a folder."""
    for path in inputs:
        is_linked = (
            storage.is_local(out) and os.path.exists(out) and os.path.exists(path) and os.path.samefile(out, path)
        )
        if is_linked or f"{out}/".startswith(f"{path}/"):
            raise InputError(f"{out} is an input. Give another --out.")


def permissions(inputs: Sequence[str], out: str) -> int:
    """The most that a copy of these files at `out` may permit. Rows from S3 have no mode, and so stay private.

    A folder that holds an input but not `out` must let a reader through too.
    """
    if not inputs or not all(map(storage.is_local, inputs)):
        return PRIVATE
    shared = [*Path(out).resolve().parents] if storage.is_local(out) else []
    files = {Path(path).resolve() for path in inputs}
    needed = dict.fromkeys({folder for file in files for folder in file.parents} - {*shared}, stat.S_IXOTH)
    group = next((folder.stat() for folder in shared if folder.exists()), None)
    gid = group.st_gid if group and group.st_mode & stat.S_ISGID else os.getegid()
    allowed = 0o777
    for path, bit in (needed | dict.fromkeys(files, stat.S_IROTH)).items():
        if not (found := path.stat()).st_mode & bit:
            allowed &= 0o770 if found.st_mode & bit << 3 and found.st_gid == gid else PRIVATE
    return allowed


def restrict(path: str, allowed: int) -> None:
    """Take all but the `allowed` permissions from a local file, or from a folder and everything in it."""
    if allowed != 0o777 and storage.is_local(path):
        for each in [Path(path), *Path(path).rglob("*")]:
            with suppress(FileNotFoundError, PermissionError):  # a worker may run as another user
                each.chmod(stat.S_IMODE(each.stat().st_mode) & (allowed | stat.S_ISGID))
