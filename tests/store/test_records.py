import pytest

from pipeline.store import records
from pipeline.store.records import Columns


def test_a_column_is_found_by_its_name_or_as_the_only_one_like_it():
    columns = Columns(["Age", "AGE", "unit_price"])
    assert list(map(columns.find, ["AGE", "age", " Unit Price", "price"])) == ["AGE", None, "unit_price", None]
    with pytest.raises(KeyError, match="Did you mean 'unit_price'"):
        columns.named("unit_prise")


def test_finding_every_column_of_a_wide_table_looks_at_each_name_once(monkeypatch):
    seen, names = [], [f"gene_{number}" for number in range(500)]
    monkeypatch.setattr(records, "fold", lambda name: seen.append(name) or name.lower())
    assert list(map(Columns(names).find, map(str.upper, names))) == names
    assert len(seen) == 2 * len(names)
