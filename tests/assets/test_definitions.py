import os
import re
import shutil
import signal
import subprocess
import sys
import time

import dagster as dg
import pytest
from filelock import FileLock

from pipeline import build_definitions
from pipeline.reports.markup import as_markdown, code_block
from pipeline.reports.pictures import Section
from tests.support.recipes import write_scripts
from tests.support.songs import write_set
from tests.support.workspace import Workspace


def metadata_of(result, step):
    (made,) = result.asset_materializations_for_node(f"data__{step}")
    return {name: each.value for name, each in made.metadata.items()}


def test_everything_is_described_and_counts_are_numbers(songs):
    definitions = build_definitions(songs.config)
    assert all(each.description for asset in definitions.assets for each in (*asset.specs, *asset.check_specs))
    result = definitions.resolve_job_def("build_data").execute_in_process()
    ledger, made = metadata_of(result, "samples"), metadata_of(result, "manifest")
    assert (
        ledger["train samples"] + ledger["val samples"] == made["dagster/row_count"] > ledger["dagster/row_count"] == 12
    )
    assert "sample_id" in [column.name for column in ledger["dagster/column_schema"].columns]
    assert (made["samples"].count("data:image/png"), made["distributions"].count("data:image/png")) == (8, 6)


def test_users_text_is_code_in_markdown():
    (row,) = as_markdown(Section("", ["a"], [["![x](http://127.0.0.1/x) ``|\n<b>"]])).split("\n")[2:]
    assert re.fullmatch(r"\| ``` !\[x\]\(http://127.0.0.1/x\) ``[^|`]*<b> ``` \|", row)
    assert code_block("```\n# out") == "````\n```\n# out\n````"


def test_a_change_to_the_config_changes_the_code_version_of_the_asset_that_uses_it(songs):
    def versions():
        return {
            spec.key.path[1]: spec.code_version for spec in build_definitions(songs.config).resolve_all_asset_specs()
        }

    before = versions()
    songs.configure(split={"val": 0.4})
    assert [name for name, version in versions().items() if version != before[name]] == ["splits"]


@pytest.mark.parametrize(("file", "asset"), [("ids.json", "fitted"), ("spec.yaml", "r")])
def test_an_edit_to_a_file_that_the_config_names_outdates_the_definitions_and_its_asset(songs, file, asset):
    songs.configure({"runs": {"r": {"dataset": "data", "spec": "spec.yaml"}}}, fitted_from="ids.json")
    before = build_definitions(songs.config)
    (songs.root / file).write_text("{}")
    with pytest.raises(dg.Failure, match="has changed"):
        before.resolve_sensor_def("shardwright_config")(dg.build_sensor_context(dg.DagsterInstance.ephemeral()))
    old, new = (
        {(spec.key.path[1], spec.code_version) for spec in each.resolve_all_asset_specs()}
        for each in (before, build_definitions(songs.config))
    )
    assert [name for name, _ in new - old] == [asset]


def test_publishing_after_a_dry_run_is_news_to_the_assets_that_follow(songs, monkeypatch):
    def data_version(publish):
        monkeypatch.setenv("PIPELINE_PUBLISH", publish)
        result = build_definitions(songs.config).resolve_job_def("build_data").execute_in_process()
        return result.asset_materializations_for_node("data__manifest")[0].tags["dagster/data_version"]

    assert data_version("0") != data_version("1") == songs.latest


def test_loaded_definitions_never_ignore_an_edited_config(songs):
    definitions = build_definitions(songs.config)
    songs.configure(filter=[["overall_difficulty", ">", 6]])
    assert (
        metadata_of(definitions.resolve_job_def("build_all").execute_in_process(), "samples")["excluded records"] == 6
    )
    with pytest.raises(dg.Failure, match=r"pipeline\.yaml, or a file that it names, has changed"):
        definitions.resolve_sensor_def("shardwright_config")(dg.build_sensor_context(dg.DagsterInstance.ephemeral()))


def test_a_datasets_own_schedule_replaces_the_global_one(songs):
    own = {**songs.dataset, "schedule": "0 4 * * *"}
    songs.configure(
        {"schedule": "0 3 * * *", "timezone": "Asia/Tokyo", "datasets": {"data": songs.dataset, "all": own}}
    )
    definitions = build_definitions(songs.config)
    dg.Definitions.validate_loadable(definitions)
    groups = {
        (each.cron_schedule, each.execution_timezone, each.default_status.name): {
            key.path[0] for key in definitions.resolve_job_def(each.job_name).asset_layer.executable_asset_keys
        }
        for each in definitions.schedules
    }
    assert groups == {("0 3 * * *", "Asia/Tokyo", "RUNNING"): {"data"}, ("0 4 * * *", "Asia/Tokyo", "RUNNING"): {"all"}}
    for line in (
        "0 3 15W * *",
        "0 0 30 2 *",
        "0 0 31 4 *",
        "0 0 31 2 1",
    ):  # Dagster can't load these, or never runs them.
        assert f"schedule: got {line!r}; should" in songs.configure({"schedule": line}).refused()
    assert "Did you mean 'Asia/Tokyo'" in songs.configure({"timezone": "Asia/Tokio"}).refused()


def test_the_sensor_waits_for_a_change_to_settle_and_sees_one_that_is_undone(songs):
    songs.configure(watch=True).build()
    sensor = build_definitions(songs.config).resolve_sensor_def("watch_data")
    context = dg.build_sensor_context(dg.DagsterInstance.ephemeral(), sensor_name=sensor.name)

    def fires(ticks):
        return [isinstance(sensor(context), dg.RunRequest) for _ in range(ticks)]

    assert fires(2) == [False, False]
    for seed in (20, 0):
        write_set(songs.source / "set 0", 21)
        assert fires(1) == [False]
        write_set(songs.source / "set 0", seed)
        assert fires(3) == [False, True, False]
    tags = {}
    for expected, limit in ((True, 0.05), (False, 0.05), (True, 0.5), (False, 0.5)):
        songs.configure(checks={"max_failed_fraction": limit})
        tags |= {"dagster/sensor_name": sensor.name}
        context.instance.add_run(dg.DagsterRun("build_data", tags=tags, status=dg.DagsterRunStatus.FAILURE))
        answer = sensor(context)
        assert isinstance(answer, dg.RunRequest) == expected
        tags |= getattr(answer, "tags", {})


def test_the_sensor_sees_a_rollback_of_what_was_built_while_it_was_off(songs):
    current = songs.root / "current"

    def point_at(name):
        current.unlink(missing_ok=True)
        current.symlink_to(name)

    write_set(shutil.copytree(songs.source, songs.root / "newer") / "set 0", 21)
    point_at("source")
    songs.configure(source="current", watch=True).build()
    sensor = build_definitions(songs.config).resolve_sensor_def("watch_data")
    context = dg.build_sensor_context(dg.DagsterInstance.ephemeral(), sensor_name=sensor.name)
    assert isinstance(sensor(context), dg.SkipReason)
    point_at("newer")
    songs.build()
    point_at("source")
    assert [isinstance(sensor(context), dg.RunRequest) for _ in range(2)] == [True, False]


def test_a_new_sensor_builds_what_an_unfinished_build_only_listed(songs):
    songs.configure(watch=True).build()
    write_set(songs.source / "set 0", 21)
    assert songs.dagster("data/catalog").returncode == 0
    sensor = build_definitions(songs.config).resolve_sensor_def("watch_data")
    context = dg.build_sensor_context(dg.DagsterInstance.ephemeral(), sensor_name=sensor.name)
    assert [isinstance(sensor(context), dg.RunRequest) for _ in range(3)] == [False, True, False]


def test_a_killed_run_is_marked_as_failed_and_a_live_one_is_not(tmp_path):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0})
    write_scripts(space, a={"waits_for": str(tmp_path / "never")})
    sensor = build_definitions(space.config).resolve_sensor_def("shardwright_config")
    with space.start("-m", "pipeline", "build") as process:
        next(line for line in process.stdout if "encoding" in line)
        with dg.DagsterInstance.from_config(str(tmp_path / "store/.dagster")) as instance:
            for expected in ("STARTED", "FAILURE"):
                sensor(dg.build_sensor_context(instance))
                statuses = [run.status.name for run in instance.get_runs()]
                process.kill()
                process.wait()
                assert statuses == [expected]


def test_a_team_can_merge_the_definitions_and_depend_on_a_manifest(songs):
    @dg.asset(deps=[["data", "manifest"]])
    def model():
        with FileLock(songs.store.parent / ".lock", blocking=False):  # Other builds needn't wait for it.
            return songs.manifest.version

    songs.configure({"datasets": {"data": songs.dataset, "blocked": {**songs.dataset, "source": "gone"}}})
    own = dg.Definitions([model], jobs=[dg.define_asset_job("train")], executor=dg.multiprocess_executor)
    job = dg.Definitions.merge(build_definitions(songs.config), own).resolve_job_def("train")
    result = job.execute_in_process(raise_on_error=False)
    assert result.output_for_node("model") == songs.latest


def test_a_second_run_waits_and_cancelling_the_first_keeps_its_finished_work(tmp_path):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0}).configure({"workers": 1})
    write_scripts(space, a={"padding": "x" * (3 << 20)}, b={"waits_for": str(tmp_path / "go")})

    def start():
        return subprocess.Popen(
            [sys.executable, "-m", "pipeline", "build"],
            env=space.environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
            start_new_session=True,
        )

    with start() as first:
        try:
            while not (tmp_path / "go.waiting").exists() and first.poll() is None:
                time.sleep(0.1)
            second = start()
            assert second.stderr.readline() == "data: waiting for another build\n"
            os.killpg(first.pid, signal.SIGINT)  # As a terminal does.
            errors = first.communicate(timeout=60)[1]
        finally:
            (tmp_path / "go").touch()
    assert (first.returncode, "Traceback" in errors, "Interrupted" in errors) == (130, False, True)
    assert "1 encoded, 1 reused" in second.communicate(timeout=60)[0]
