"""`records.parquet`: records as the rows of a Parquet file, a batch at a time."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, BinaryIO, get_args

from pydantic import BaseModel

from evoshard.files.stored import FORMAT_VERSION, Damaged, check_version
from evoshard.store.files import File
from evoshard.trial.records import STATUSES, Record
from evoshard.workflows.trace import NodeRun

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

BATCH_ROWS = 1000
VERSION_KEY = b"evoshard.format_version"
_NEVER_NULL = ("instance_id", "repeat", "status", "resolved")


@functools.cache
def schema() -> "pa.Schema":
    import pyarrow as pa

    types: dict[object, pa.DataType] = {
        int: pa.int64(),
        float: pa.float64(),
        bool: pa.bool_(),
        bytes: pa.large_binary(),
        datetime: pa.timestamp("us", "UTC"),
        tuple[str, ...]: pa.list_(pa.string()),
    }

    def column_type(annotation: object) -> pa.DataType:
        options = (annotation, *get_args(annotation))
        return next((types[each] for each in options if each in types), pa.string())

    def columns_of(model: type[BaseModel]) -> list[tuple[str, pa.DataType]]:
        return [(name, column_type(each.annotation)) for name, each in model.model_fields.items()]

    types[tuple[NodeRun, ...]] = pa.list_(pa.struct(columns_of(NodeRun)))
    columns = columns_of(Record)
    # The version comes first in the model, but users should meet the id first.
    return pa.schema(columns[1:] + columns[:1], {VERSION_KEY: str(FORMAT_VERSION)})


def to_batches(records: Iterable[Record]) -> "Iterator[pa.RecordBatch]":
    import pyarrow as pa

    stream = iter(records)
    while rows := [record.model_dump() for record in itertools.islice(stream, BATCH_ROWS)]:
        yield pa.RecordBatch.from_pylist(rows, schema())


@contextlib.contextmanager
def parquet_writer(file: BinaryIO) -> "Iterator[pq.ParquetWriter]":
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema(), compression="zstd", write_page_checksum=True) as writer:
        yield writer


def read_batches(stored: File) -> "Iterator[pa.RecordBatch]":
    """Read records a batch at a time, in today's columns. Raises Damaged at the first flaw."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with (
            stored.open() as raw,
            pq.ParquetFile(
                raw, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20
            ) as file,
        ):
            stamp = (file.schema_arrow.metadata or {}).get(VERSION_KEY, FORMAT_VERSION)
            check_version(int(stamp), stored.path)
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                yield _conformed(batch)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Damaged(f"{stored} is damaged ({str(error).strip()}).") from None


def _conformed(batch: "pa.RecordBatch") -> "pa.RecordBatch":
    import pyarrow as pa

    columns: list[Any] = [
        batch[field.name].cast(field.type)
        if field.name in batch.schema.names
        else pa.nulls(len(batch), field.type)
        for field in schema()
    ]
    batch = pa.RecordBatch.from_arrays(columns, schema=schema())
    for name in _NEVER_NULL:
        if batch[name].null_count:
            raise ValueError(f"it has rows with no {name}")
    for status, resolved in zip(values(batch, "status"), values(batch, "resolved"), strict=True):
        if status not in STATUSES or resolved != (status == "resolved"):
            raise ValueError(f"a row has status {status} with resolved {resolved}")
    return batch


def values(batch: "pa.RecordBatch", column: str) -> list[Any]:
    return batch[column].to_pylist()
