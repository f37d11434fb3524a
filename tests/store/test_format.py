"""What was stored in format 1 opens, whole, in every release. The files beside this one are never made again."""

import json
from pathlib import Path

import pytest

from pipeline import load_bundle
from tests.support.workspace import joined

STORE = Path(__file__).parent / "format1"
EXPECTED = json.loads((STORE / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_store_of_format_1_gives_its_batches_and_resumes_its_state(name):
    bundle, expected = load_bundle(STORE / name, resume=EXPECTED[name]["state"]), EXPECTED[name]
    assert bundle.manifest.records(bundle.manifest.metadata[:1]).to_pydict() == expected["records"]
    assert {field: values.tolist() for field, values in joined(bundle.train_loader).items()} == expected["rest"]
