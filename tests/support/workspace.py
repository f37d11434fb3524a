"""A project with one dataset, driven as a user drives it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from pipeline import open_manifest
from pipeline.build.context import Build
from pipeline.build.steps import STEPS
from pipeline.cli.main import main
from pipeline.config.load import load_project
from pipeline.errors import ConfigError
from pipeline.store.dataset import DatasetFolder
from pipeline.store.folders import open_folder
from pipeline.store.tables import read_table

REPOSITORY = Path(__file__).parents[2]


class Result:
    def __init__(self):
        self.facts, self.checks, self.blocked_by = {}, {}, []

    @property
    def version(self):
        return self.facts["manifest"]["version"]

    @property
    def encoded(self):
        return self.facts["shards"]["encoded"]


class Workspace:
    def __init__(self, root, **dataset):
        self.root, self.config = root, root / "pipeline.yaml"
        self.source, self.store = root / "source", root / "store" / "data"
        self.source.mkdir(parents=True, exist_ok=True)
        self.dataset, self.top = {"source": "source"}, {}
        self.configure(**dataset)

    def configure(self, top=None, **changes):
        """`top` has settings outside the dataset, for this version of the config only."""
        self.dataset.update(changes)
        self.config.write_text(json.dumps({"datasets": {"data": self.dataset}, **self.top, **(top or {})}, default=str))
        return self

    def stored_at(self, url):
        self.top["store"], self.store = url, f"{url}/data"
        return self.configure()

    def attempt(self, *only):
        """Runs the steps without Dagster, and stops where it would."""
        build, result = Build(load_project(self.config), "data"), Result()
        for step in STEPS:
            if not result.blocked_by and (not only or step.name in only):
                outcome = step.run(build)
                result.facts[step.name] = outcome.facts
                result.checks.update(outcome.verdicts)
                failed = [check for check in step.active_checks(build) if not outcome.verdicts[check.name].passed]
                result.blocked_by = [check.name for check in failed if check.level(build) == "block"]
        return result

    def build(self):
        result = self.attempt()
        assert not result.blocked_by, [result.checks[name].message for name in result.blocked_by]
        return result

    def blocked(self, check):
        """The message of the check, which must stop the build and leave `latest` alone."""
        before, result = self.latest, self.attempt()
        assert check in result.blocked_by
        assert self.latest == before
        return result.checks[check].message

    def pipeline(self, *words):
        return CliRunner().invoke(main, list(map(str, words)), env={"PIPELINE_CONFIG": str(self.config)})

    def report(self, *words):
        return json.loads(self.pipeline(*words, "--json").stdout)

    def environment(self):
        return {**os.environ, "PIPELINE_CONFIG": str(self.config), "PYTHONPATH": str(REPOSITORY)}

    def python(self, *words, **environment):
        settings = self.environment() | environment
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, cwd=self.root, env=settings, capture_output=True, text=True, timeout=300)

    def start(self, *words, **environment):
        settings, pipes = self.environment() | environment, {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
        command = [sys.executable, *map(str, words)]
        return subprocess.Popen(command, cwd=self.root, env=settings, text=True, preexec_fn=interruptible, **pipes)

    def dagster(self, selection="*"):
        shutil.copy(REPOSITORY / "dagster.yaml", self.root)  # It turns telemetry off.
        return self.python("-m", "dagster", "asset", "materialize", "-m", "pipeline.definitions", "--select", selection)

    def train(self, recipe, epochs, dataset="store/data"):
        """Each score that the recipe's example prints, by epoch."""
        result, scores = self.python(REPOSITORY / f"examples/train_{recipe}.py", dataset, "--epochs", epochs), {}
        assert result.returncode == 0, result.stderr
        for name, value in re.findall(r"  (\w+ \w+) ([\d.]+)", result.stdout):
            scores.setdefault(name, []).append(float(value))
        return scores

    def refused(self):
        """The message of the config error that stops the build."""
        with pytest.raises(ConfigError) as caught:
            self.attempt()
        return str(caught.value)

    def outcomes(self):
        return {name: f"{row['status']}: {row['reason']}" for name, row in self.ledger().items()}

    @property
    def latest(self):
        return DatasetFolder(open_folder(self.store)).latest()

    @property
    def manifest(self):
        return open_manifest(self.store)

    def ledger(self):
        """Of the last build, published or not."""
        return {
            row["sample_id"]: row
            for row in read_table(open_folder(self.store).local / "work/samples.parquet").to_pylist()
        }

    def read(self, split="train"):
        return joined(self.manifest.split(split).batch(100_000).loader())

    def everything(self):
        return {f"{split}/{name}": each for split in self.manifest.splits for name, each in self.read(split).items()}


def joined(batches):
    """Each field of all the batches, as one array."""
    batches = [{**x, **y} for x, y in batches]
    return {name: np.concatenate([batch[name].numpy() for batch in batches]) for name in batches[0]}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name, strict=True)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def assert_golden(space, version, sums):
    """If the sums change, stored shards no longer match the code: raise the recipe's `revision`, then update both."""
    space.build()
    actual = [round(float(np.abs(values).sum(dtype=np.float64)), 2) for values in space.read().values()]
    assert (space.latest, actual) == (version, pytest.approx(sums, rel=1e-5)), f"{space.latest}, {actual}"
