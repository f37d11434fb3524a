"""What the UI shows of a materialization."""

from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from pipeline.build.context import Build
from pipeline.build.step import Outcome
from pipeline.errors import printable
from pipeline.reports.markup import as_markdown
from pipeline.reports.pictures import pictures, split_sizes


def headline(outcome: Outcome) -> str:
    facts = {"rows": outcome.rows, **outcome.facts}
    return printable(
        ", ".join(
            f"{name}: {value}" for name, value in facts.items() if isinstance(value, int | str) and name[0] != "_"
        )
    )


def metadata(build: Build, step: str, outcome: Outcome, seconds: float) -> dict[str, Any]:
    """Counts are plain numbers, which the UI plots over time."""
    facts = {name: value for name, value in outcome.facts.items() if name[0] != "_"}
    shown = {
        name: dg.MetadataValue.json(value) if isinstance(value, dict | list) else value for name, value in facts.items()
    }
    columns, sections, counts = dict[str, str](), [], dict[str, int]()
    if (path := Path(outcome.path)).suffix == ".parquet":
        columns = {
            column.name: str((getattr(column.type, "index_type", None) and column.type.value_type) or column.type)
            for column in pq.read_schema(outcome.path)
        }
    if step == "samples":
        sections = [split_sizes(facts["splits"])]
        counts = {f"{split} {name}": number for split, each in facts["splits"].items() for name, number in each.items()}
        counts |= {
            f"{status} records": sum(each["count"] for each in facts[status] if each["of"] == "record")
            for status in ("failed", "excluded")
        }
    if step == "manifest":
        version = build.folder.open(facts["version"])
        columns, sections = (
            {name: f"{f.dtype} {list(f.shape) or ''}".strip() for name, f in version.fields.items()},
            list(pictures(build, version)),
        )
        counts = {f"{name} samples": each.samples for name, each in version.splits.items()}
    schema = dg.TableSchema([dg.TableColumn(name, kind) for name, kind in columns.items()])
    return {
        **{section.title: dg.MetadataValue.md(as_markdown(section)) for section in sections},
        **counts,
        **shown,
        "dagster/row_count": outcome.rows,
        **({"dagster/column_schema": schema} if columns else {}),
        "path": dg.MetadataValue.path(outcome.path),
        **({"file bytes": path.stat().st_size} if path.exists() else {}),
        "seconds": round(seconds, 3),
    }
