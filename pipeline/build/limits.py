"""How large a dataset may be. One process holds a row for each record, in Arrow's 32-bit columns."""

from pipeline.errors import BuildError, in_bytes
from pipeline.machine import memory
from pipeline.recipes.limits import ROWS

MOST_RECORDS = MOST_ID_BYTES = ROWS
RECORD_BYTES = 80
"""The least that a record takes in memory, with a short id."""

_ADVICE = "Divide the source into several datasets, which `mix` reads as one"


def check_records(records: int) -> None:
    if records > MOST_RECORDS:
        raise BuildError(f"There are {records:,} records, and the limit is {MOST_RECORDS:,}. {_ADVICE}.")
    if records * RECORD_BYTES > memory():
        raise BuildError(
            f"{records:,} records need at least {in_bytes(records * RECORD_BYTES)} of memory, and there are "
            f"{in_bytes(memory())}. {_ADVICE}, or build on a larger machine."
        )


def check_ids(size: int) -> None:
    if size > MOST_ID_BYTES:
        raise BuildError(
            f"The sample ids take {in_bytes(size)}, and the limit is {in_bytes(MOST_ID_BYTES)}. {_ADVICE}."
        )
