"""`pnn embed`: a corpus as Parquet in which each vector keeps its row."""

from typing import Any

import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data import files
from pnn_dist.data.columns import ROW, Column
from pnn_dist.embed.models import Pinned
from pnn_dist.engine.corpus import Vectors, embed_columns
from pnn_dist.engine.read import Piece, Source, number, spool
from pnn_dist.engine.tasks import gather, submit
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Embedding, Reading
from pnn_dist.storage.run import Run

SHARD_ROWS = 10_000  # vectors are wide


def _write(shard: str, pieces: list[Piece], vectors: Vectors, path: str) -> None:
    embedded = vectors(storage.read_table(shard))
    table = files.stacked([storage.read_table(piece.path) for piece in pieces])
    added = {"row": embedded[ROW]} | {f"{name}_embedding": embedded[name] for name in vectors.sources}
    if taken := [name for name in added if name in table.column_names and name != "row"]:
        raise InputError(f"The data already have the columns {listing(taken)}. Rename or drop them.")
    added = {("pnn_row" if name in table.column_names else name): cells for name, cells in added.items()}
    storage.write_table(path, pa.table(dict(zip(table.column_names, table.columns)) | added))


def embed_corpus(
    run: Run, source: Source, encoders: dict[str, Pinned], settings: Embedding, reading: Reading
) -> dict[str, Any]:
    """The last output stays until every new shard is written."""
    work = f"{run.folder}/_work"
    reading = reading.model_copy(update={"shard_rows": min(reading.shard_rows, SHARD_ROWS)})
    storage.remove(work)
    with run.progress.stage("read"):
        members = number(
            spool(source, work, reading),
            [Column(name=name, kind=each.kind) for name, each in encoders.items()],
            work,
            reading,
        )
    vectors = embed_columns(list(members), encoders, settings, run)
    with run.progress.stage("write"):
        names = [f"part-{at:06}.parquet" for at in range(len(members))]
        gather(
            [
                submit(_write, shard, pieces, vectors, f"{work}/{name}")
                for name, (shard, pieces) in zip(names, members.items())
            ]
        )
        for path in storage.children(run.folder, "part-*.parquet"):
            storage.remove(path)
        for name in names:
            storage.move(f"{work}/{name}", f"{run.folder}/{name}")
    storage.remove(work)
    return {
        "rows": sum(piece.rows for pieces in members.values() for piece in pieces),
        "embedded": vectors.embedded,
        "devices": sorted(vectors.devices),
    }
