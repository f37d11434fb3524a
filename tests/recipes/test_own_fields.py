import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support.own import written

SERIES = np.random.default_rng(0).random((40, 2), "float32") * np.float32([1, 5e5])


@pytest.mark.parametrize(("dtype", "scale", "expected"), [("float16", 1 / 65535, 1), ("int64", 0.2, 13107)])
def test_affine_scales_before_it_narrows(tmp_path, dtype, scale, expected):
    fields = f"{{'a': Field('a', {dtype!r}, stored='uint16', step=Affine({scale}))}}"
    (space := written(tmp_path, fields, "yield Chunk([Record()], {'a': np.uint16([65535])})")).build()
    assert space.read()["a"].tolist() == [expected]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("{n: Field(n, 'float32', (len(n),), step=Scale(tuple(n))) for n in ('xy', 'xyz')}", "two columns named 'x'"),
        ("{'a': Field('a', 'uint8', step=Lookup('a', text=True))}", "302 ids, which don't fit its dtype, uint8"),
        ("{'a': Field('a', 'float32', step=Scale(['x'], 'zscore'))}", "Scale knows minmax, standard, none"),
        ("{'a': Field('a', 'int64', step=Scale(['x']))}", "needs a float as its dtype"),
        ("{'a': Field('a', 'float32', (2, 4), step=Scale(['x', 'y']))}", "has 2 columns, and the shape [2, 4]"),
        ("{'a': Field('a', 'int64', (8,), step=Pack('full'))}", "Pack knows none, whole, fill"),
        ("{'a': Field('a', 'int64', step=Pack('fill'))}", "needs the longest sequence as its shape"),
        ("{n: Field(n, 'int64', step=Lookup('v', classes=n == 'b')) for n in 'ab'}", "'v' has two Lookups"),
        ("{n: Field('a', 'int64', step=Lookup(n, text=True)) for n in 'ab'}", "'a' holds text for two vocabularies"),
    ],
)
def test_fields_that_would_deliver_wrong_values_are_refused(tmp_path, fields, message):
    encode = "yield Chunk([Record(samples=300)], {'a': list(map(str, range(300)))})"
    assert message in written(tmp_path, fields, encode).refused()


@pytest.mark.parametrize(
    ("field", "columns", "shaped"),
    [
        ("'float32', ()", ["b"], lambda values: values[:, 0]),
        ("'float16', (1,)", ["b"], lambda values: values),
        ("'float32', (8,), span=window", ["b"], lambda values: values.reshape(5, 8)),
        ("'float32', (2, 8), span=window, channels_last=True", ["a", "b"], lambda v: v.reshape(5, 8, 2).swapaxes(1, 2)),
    ],
)
def test_scale_fits_each_column_whatever_the_fields_shape(tmp_path, field, columns, shaped):
    np.save(tmp_path / "series.npy", values := SERIES[:, -len(columns) :])
    expected = shaped((values - values.min(0)) / np.ptp(values, 0))
    head = f"window, values = Span('s', length=np.int64(8)), np.load({str(tmp_path / 'series.npy')!r})"
    arrays = "{'v': values, 's': np.arange(5) * 8}" if "window" in field else "{'v': values}"
    encode = f"yield Chunk([Record(samples={len(expected)})], {arrays})"
    (space := written(tmp_path, f"{{'v': Field('v', {field}, step=Scale({columns}))}}", encode, head)).build()
    np.testing.assert_allclose(space.read()["v"], expected, atol=5e-4 if "16" in field else 1e-6)


def test_a_target_beyond_trains_range_is_not_clamped(tmp_path):
    fields = "{n: Field('v', 'float32', target=n == 'y', step=Scale(['v'])) for n in 'xy'}"
    encode = "yield Chunk([Record(str(t), metadata={'t': t}) for t in range(3)], {'v': np.float32([[0], [1], [2]])})"
    space = written(tmp_path, fields, encode, body="metadata = {'t': int}", split={"method": "time", "column": "t"})
    space.build()
    assert {name: values.tolist() for name, values in space.read("val").items()} == {"x": [1], "y": [2]}


def test_an_export_drops_padding_on_the_left_too(tmp_path):
    fields = "{'a': Field('a', 'int64', (8,), stored=np.uint8, step=Pack('none', left=True))}"
    encode = "yield Chunk([Record('a', 1), Record('b', 3)], {'a': np.uint8([1, 2, 3, 4])})"
    (space := written(tmp_path, fields, encode)).build()
    space.pipeline("export", "data", "--to", str(tmp_path / "flat"))
    assert pq.read_table(tmp_path / "flat/train.parquet")["a"].to_pylist() == [[1], [2, 3, 4]]
