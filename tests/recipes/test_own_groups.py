import pytest

from tests.support.own import written

PLAIN = "{'a': Field('a', 'int64')}"


def groups(space):
    """Each record's, numbered as they appear."""
    space.build()
    values = [row["group"] for row in space.ledger().values()]
    return [list(dict.fromkeys(values)).index(each) for each in values]


def test_without_keys_a_record_shares_its_group_with_a_copy_of_another_id(tmp_path):
    body = "def units(self, source): return [Unit(file.name, {'a': file}, file.name) for file in source.files]"
    space = written(tmp_path, PLAIN, "for n in 'xy':\n    yield Chunk([Record(unit.data + n)], {'a': [1]})", body=body)
    for name, text in (("b", "a"), ("c", "other")):
        (space.source / name).write_text(text)
    assert groups(space) == [0, 1, 0, 1, 2, 3]


@pytest.mark.parametrize(("method", "expected"), [({}, [0, 1, 0, 2, 0]), ({"method": "time", "column": "t"}, range(5))])
def test_without_keys_windows_that_overlap_share_a_group_unless_time_parts_them(tmp_path, method, expected):
    fields = "{n: Field('a', 'int64', (4,), n == 'y', Span('s', 4 * (n == 'y'), 4)) for n in 'xy'}"
    records = "[Record(str(n), metadata={'t': n}) for n in range(5)]"
    encode = f"yield Chunk({records}, {{'a': np.arange(30), 's': np.int64([3, 10, 0, 14, 6])}})"
    space = written(tmp_path, fields, encode, body="metadata = {'t': int}", split={"val": 0.2, **method})
    assert groups(space) == list(expected)


def test_a_whole_float_is_the_same_key_as_its_integer_and_nan_is_none(tmp_path):
    keys = "[7, 7.0, np.float32(7), '7', 7.5, np.nan, np.nan, pd.NA, pd.NA]"
    encode = f"for n, key in enumerate({keys}):\n    yield Chunk([Record(str(n), keys={{'k': key}})], {{'a': [n]}})"
    assert groups(written(tmp_path, PLAIN, encode, "import pandas as pd", "keys = ('k',)")) == [
        0,
        0,
        0,
        0,
        1,
        2,
        3,
        4,
        5,
    ]


def test_nan_is_no_weight(tmp_path):
    encode = "yield Chunk([Record(str(w), metadata={'w': w}) for w in (1.0, np.nan)], {'a': [0, 1]})"
    (space := written(tmp_path, PLAIN, encode, body="metadata = {'w': float}")).build()
    assert [x["a"].tolist() for x, _ in space.manifest.split("train").weight("w").loader()] == [[0, 0]]


def test_without_keys_units_that_are_cut_from_one_file_are_unrelated(tmp_path):
    body = "def units(self, source): return [Unit(n, {'a': source.files[0]}, n) for n in 'xyz']"
    assert groups(written(tmp_path, PLAIN, "yield Chunk([Record(unit.data)], {'a': [ord(unit.data)]})", body=body)) == [
        0,
        1,
        2,
    ]


def test_without_keys_units_whose_files_are_alike_and_whose_inputs_differ_are_unrelated(tmp_path):
    body = "def units(self, source): return [Unit(file.name, {'a': file}, file.name) for file in source.files]"
    fields = "{'a': Field('a', 'int64', step=Lookup('a', text=True))}"
    space = written(tmp_path, fields, "yield Chunk([Record(unit.data)], {'a': [unit.data]})", body=body)
    (space.source / "b").write_text("a")
    assert groups(space) == [0, 1]


def test_without_keys_and_a_schema_the_failed_probes_are_reported(tmp_path):
    body = "def probe(self, unit): raise Failed('odd: no header')"
    space = written(tmp_path, "{'a': Field('a', 'int64', (self.schema['width'],))}", "yield", body=body)
    assert "odd: no header" in space.blocked("failure_count")
