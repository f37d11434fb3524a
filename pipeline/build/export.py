"""A version as flat Parquet: a file for each split, and a row for each sample."""

from collections.abc import Callable
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.build.progress import Progress
from pipeline.errors import BuildError, ConfigError, in_bytes
from pipeline.loading.order import Positions
from pipeline.loading.origins import Origins, holders
from pipeline.loading.samples import Samples, counting
from pipeline.loading.sequences import Sequences, filled, pack_of
from pipeline.machine import free_bytes
from pipeline.store.atomic import replacing
from pipeline.store.dataset import DatasetFolder
from pipeline.store.exports import is_export, marked
from pipeline.store.fields import Pack
from pipeline.store.tables import as_arrow
from pipeline.store.version import SPLITS, Version
from pipeline.threads import threaded

_GROUP_BYTES = 16 << 20


def _sample_bytes(version: Version) -> int:
    return sum(field.sample_bytes for field in version.fields.values())


def _bytes(samples: Samples) -> int:
    """Sequences may be far shorter than their fields allow."""
    unpadded = [field for field in samples.fields.values() if isinstance(field.step, Pack) and not field.step.fixed]
    tokens = samples.tokens() if unpadded else 0
    spared = sum(field.sample_bytes // field.shape[0] * (len(samples) * field.shape[0] - tokens) for field in unpadded)
    return len(samples) * _sample_bytes(samples.version) - spared


def export(folder: DatasetFolder, version: Version, to: Path, say: Callable[[str], None]) -> dict[str, Path]:
    """Replaces an earlier export there, and nothing else."""
    paths = {name: to / f"{name}.parquet" for name in SPLITS}
    for path in (path for path in paths.values() if path.exists() and not is_export(path)):
        raise ConfigError(f"{path} exists and is not an export. Choose another folder.")
    splits = {name: Samples(folder, version, name) for name, split in version.splits.items() if split.samples}
    total, size, free = sum(map(len, splits.values())), sum(map(_bytes, splits.values())), free_bytes(to)
    say(f"exporting {total:,} samples: up to {in_bytes(size)} before compression, with {in_bytes(free)} free")
    if size > free:
        raise BuildError(
            f"The export may take {in_bytes(size)}, and {to} has {in_bytes(free)} free. Nothing was written."
        )
    progress, written = Progress(say, "exported", "samples", total), {name: paths[name] for name in splits}
    try:
        with ExitStack() as stack:
            for name, path in written.items():  # Each split lets go of its downloads before the next.
                _write(splits.pop(name), stack.enter_context(replacing(path)), progress)
            for path in paths.values():  # An old val beside a new train would leak.
                path.unlink(missing_ok=True)
    except OSError as error:
        raise BuildError(f"{to} can't be written to: {error}") from error
    return written


def _write(samples: Samples, path: Path, progress: Progress) -> None:
    version = samples.version
    counts, records = Origins(samples.folder, version).of_split(samples.split, ())  # Now, since `gc` may come.
    ends, ids = np.cumsum(counts), records["sample_id"].combine_chunks()
    size = max(_GROUP_BYTES // max(_sample_bytes(version), 1), 1)

    def rows(chosen: Positions) -> pa.Table:
        block = samples.block(chosen)
        columns = {
            name: _unpadded(values, block.lengths, step)
            if isinstance(block, Sequences) and not (step := pack_of(samples.fields[name])).fixed
            else _column(values)
            for name, values in block.read().items()
        }
        name = "sample_id" + " (record)" * ("sample_id" in columns)  # A user's field may have that name.
        return pa.table({name: ids.take(as_arrow(holders(ends, chosen))), **columns})

    schema = marked(rows(np.array([len(samples) - 1])).schema, version, len(samples))
    with pq.ParquetWriter(
        path, schema, use_dictionary=False, write_statistics=False, write_page_checksum=True
    ) as writer:
        for table in threaded(rows, counting(0, len(samples), size), 1):
            writer.write_table(table, len(table))
            progress.advance(len(table))


def _unpadded(values: Any, lengths: Any, step: Pack) -> pa.Array:
    """A batch of sequences will be padded anew."""
    tokens = as_arrow(values[filled(values.shape[1], lengths[:, None], step)])
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), tokens)


def _column(values: Any) -> pa.Array:
    column = pa.array(values.ravel())
    for axis in range(values.ndim - 1, 0, -1):
        if width := values.shape[axis]:
            column = pa.FixedSizeListArray.from_arrays(column, width)
        else:  # Arrow makes no lists of a fixed width of 0.
            column = pa.ListArray.from_arrays(np.zeros(prod(values.shape[:axis]) + 1, np.int32), column)
    return column
