import json
import os
import shutil
import threading
import time

import pytest

from pipeline import load_bundle, open_manifest
from pipeline.build.locks import holding
from tests.support.songs import write_set
from tests.support.workspace import Workspace, assert_same

HOSTILE = "<script>x</script> ![a](http://127.0.0.1/a.png) `|\x1b[2J"


def write(space, *rows):
    (space.source / "a.csv").write_text("\n".join(["n,kind,label", *rows]))
    return space


def age(space, days=8):
    history = json.loads((space.store / "history.json").read_text())
    when = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - days * 86400))
    (space.store / "history.json").write_text(
        json.dumps([{**each, "published": when[:17] + f"{at:02}+00:00"} for at, each in enumerate(history)])
    )


def test_status_follows_the_sources_content_and_the_last_build(songs):
    assert songs.pipeline("status").stdout == "data: no published version\n"
    version = songs.build().version
    (songs.source / "set 0/Easy.osu").touch()
    assert f"{version}, published 0 minutes ago" in songs.pipeline("status").stdout
    (data,) = songs.report("status")
    assert (data["source_changed"], data["splits"]["val"]["samples"]) == (
        False,
        load_bundle(songs.store).val_sample_count,
    )
    (songs.source / "set 0/Easy.osu").write_text("junk")
    songs.blocked("failure_count")
    assert "source CHANGED since; last build BLOCKED by failure_count" in songs.pipeline("status").stdout


def test_failures_lists_a_blocked_builds_ledger_and_never_an_older_one(songs):
    (songs.source / "set 0/audio.wav").unlink()
    songs.blocked("failure_count")
    (each,) = songs.report("failures", "data", "--limit", 1)["failed"]
    assert (each["kind"], each["count"], len(each["records"])) == ("audio missing", 2, 1)
    assert "  set 0/Hard.osu: 'audio.wav' is not among" in songs.pipeline("failures", "data").stdout
    shutil.rmtree(songs.source)
    songs.blocked("source_present")
    assert songs.pipeline("failures", "data").stdout.startswith(
        "The last build was blocked by source_present: Nothing is at"
    )


def test_show_has_checks_and_versions_and_its_page_keeps_text_as_text(table):
    first = write(table, "1,a,x", "2,b,y").build().version
    write(table, "1,a,x", f"2,{HOSTILE},y").build()
    data, page = table.report("show", "data"), table.root / "report.html"
    assert {each["version"]: each["names"] for each in data["versions"]} == {table.latest: ["latest"], first: []}
    assert {each["name"]: each["passed"] for each in data["checks"]}["stable"] is False
    assert table.report("show", f"data@{first}")["fields"]["categories"]["columns"] == ["kind"]
    assert "\x1b" not in table.pipeline("show", "data", "--html", page).stdout
    html = page.read_text()
    assert ("<script" in html, "&lt;script&gt;" in html, 'src="http' in html) == (False, True, False)
    assert html.count('<img alt="" src="data:image/png') >= 4


def test_diff_finds_rows_wherever_they_have_moved_to(table):
    write(table, *(f"{n},{'bc'[n % 2]},x" for n in range(10))).build()
    assert table.pipeline("diff", "data").exit_code == 2
    write(table, "77,a,x", *(f"{n},{'bc'[n % 2]},{'xy'[n == 5]}" for n in range(9))).build()
    data = table.report("diff", "data")
    assert {kind: each["first"] for kind, each in data["records"].items()} == {
        "added": ["a.csv:1"],
        "removed": ["a.csv:10"],
        "changed": ["a.csv:7"],
        "moved": [],
    }
    assert (data["vocabularies"]["kind"]["renumbered"]["first"], data["ranges"]) == (
        ["'b' (2 to 3)", "'c' (3 to 4)"],
        ["n"],
    )
    table.configure(options={"label": "label", "drop": "kind"}).build()
    assert (
        "field 'categories': was int64 [1] of kind; is absent"
        in table.pipeline("diff", "data", data["from"], "latest").stdout
    )


@pytest.mark.parametrize("options", [{"drop": ["kind"]}, {"categorical": ["n"]}])
def test_diff_knows_rows_whose_features_are_others(table, options):
    write(table, *(f"{n},{'bc'[n % 2]},x" for n in range(30))).configure(split={"val": 0.5}).build()
    before = table.ledger()
    table.configure(options={"label": "label", **options}).build()
    moved = sum(row["split"] != before[name]["split"] for name, row in table.ledger().items())
    counts = {kind: each["count"] for kind, each in table.report("diff", "data")["records"].items()}
    assert (counts, moved > 0) == ({"added": 0, "removed": 0, "changed": 0, "moved": moved}, True)


def test_diff_pairs_no_rows_by_their_label_alone(table):
    for text in ("a,label\n1,x\n", "b,label\n2,x\n"):
        (table.source / "a.csv").write_text(text)
        table.build()
    assert [each["count"] for each in table.report("diff", "data")["records"].values()] == [1, 1, 0, 0]


def test_diff_sees_changed_sets_and_moved_charts(songs):
    songs.build()
    before = songs.ledger()
    write_set(songs.source / "set 1", 20)
    songs.configure(split={"val": 0.3, "test": 0.3}).build()
    found = songs.report("diff", "data")["records"]
    assert found["changed"]["first"] == ["set 1/Easy.osu", "set 1/Hard.osu"]
    assert (
        found["moved"]["count"]
        == sum(row["split"] != before[name]["split"] for name, row in songs.ledger().items())
        > 0
    )


def test_verify_finds_one_flipped_bit(songs):
    songs.build()
    assert songs.pipeline("verify", "data").exit_code == 0
    shard = max(songs.store.glob("shards/*.parquet"), key=lambda path: path.stat().st_size)
    data = bytearray(shard.read_bytes())
    data[9999] ^= 1
    shard.write_bytes(data)
    result = songs.pipeline("verify", "data")
    assert (result.exit_code, f"{shard.name} does not match" in result.stdout) == (1, True)
    songs.build()
    assert songs.report("verify", "data")["damaged"] == []


def test_a_pin_names_a_version_until_it_is_unpinned(table):
    first = write(table, "1,a,x").build().version
    assert table.pipeline("pin", "data", "paper-v1").exit_code == 0
    write(table, "2,a,x").build()
    assert open_manifest(f"{table.store}@paper-v1").version == first
    assert [table.pipeline("pin", "data", name).exit_code for name in ("paper-v1", "latest", "../x")] == [2, 2, 2]
    assert [table.pipeline("unpin", "data", "paper-v1").exit_code for _ in range(2)] == [0, 2]


def test_a_version_that_has_lost_a_shard_gets_no_pin(table):
    write(table, "1,a,x").build()
    (shard := next(table.store.glob("shards/*.parquet"))).unlink()
    result = table.pipeline("pin", "data", "paper")
    assert (result.exit_code, shard.name in result.stderr, (table.store / "pins/paper").exists()) == (1, True, False)


def test_gc_spares_what_is_named_or_recent_and_frees_the_rest(table):
    versions = [write(table, f"{n},a,x").build().version for n in range(6)]
    table.pipeline("pin", f"data@{versions[0]}", "old")
    (table.root / "store/runs").mkdir()
    (table.root / "store/runs/a.yaml").write_text(f"shardwright: {{version: '{versions[1]}'}}")
    table.configure(fitted_from=versions[2])
    assert table.report("gc", "--keep", 0)[0]["removed"] == []
    age(table)
    assert table.report("gc", "--keep", 2, "--dry-run")[0]["removed"] == [versions[3]]
    expected, files = table.everything(), len(os.listdir(table.store / "shards"))
    assert table.report("gc", "--keep", 0)[0]["removed"] == sorted(versions[3:5])
    assert len(os.listdir(table.store / "shards")) == files - 4
    assert_same(table.everything(), expected)
    assert all(table.pipeline("verify", f"data@{name}").exit_code == 0 for name in versions[:3])
    assert table.build().encoded == 0


def test_gc_waits_for_a_build_and_keeps_a_blocked_ones_work(songs):
    (songs.source / "set 0/audio.wav").unlink()
    songs.blocked("failure_count")
    thread = threading.Thread(target=songs.pipeline, args=("gc", "--keep", 0))
    with holding(songs.store.parent / ".lock", print):
        thread.start()
        thread.join(0.5)
        assert thread.is_alive()
    thread.join()
    assert songs.attempt().encoded == 0


def test_build_prints_json(songs):
    (data,) = songs.report("build")
    assert (data["version"], data["encoded"], data["succeeded"]) == (songs.latest, 6, True)


def test_help_and_the_reporting_commands_load_neither_dagster_nor_torch(table):
    for row in ("1,a,x", "2,a,x"):
        write(table, row).build()
    program = (
        "import sys; from pipeline.cli.main import main\n"
        "for line in '--help,status,show data --html a.html,failures data,diff data,verify data,gc'.split(','):\n"
        "    assert not main(line.split(), standalone_mode=False)\n"
        "sys.exit(' '.join({'dagster', 'torch'} & set(sys.modules)) or None)"
    )
    result = table.python("-c", program)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("command", ["show", "failures", "diff", "verify"])
def test_an_unbuilt_dataset_gets_one_line(songs, command):
    result = songs.pipeline(command, "data")
    assert (result.exit_code, result.stderr.count("\n"), "pipeline build" in result.stderr) == (1, 1, True)


def test_verify_covers_the_manifest_and_gc_leaves_a_users_export(table):
    path = table.store / "versions" / write(table, "1,a,x", "2,a,y").build().version / "manifest.json"
    path.write_text(path.read_text().replace('"y"', '"z"'))
    assert table.pipeline("verify", "data").exit_code == 1
    table.build()
    assert (table.manifest.vocab("labels"), table.pipeline("verify", "data").exit_code) == (["x", "y"], 0)
    table.pipeline("export", "data", "--to", table.store / "exports/mine")
    table.pipeline("gc")
    assert (table.store / "exports/mine/train.parquet").exists()


def test_diff_names_an_option_that_changed_the_batches_alone(table):
    (table.source / "a.csv").write_text("x,label\n1,a\n2,b\n")
    table.build()
    table.configure(options={"label": "label", "scale": "none"}).build()
    assert table.report("diff", "data")["options"] == {"scale": ["minmax", "none"]}
    assert "option 'scale': was minmax; is none" in table.pipeline("diff", "data").stdout


def test_reports_tell_of_a_build_that_refused_its_input_until_one_passes(table):
    (table.source / "a.csv").write_text("x,label\n2020-01-02,a\n2020-01-03,b\n")
    table.build()
    (table.source / "b.csv").write_text("x,label\n01/02/2020,a\n")
    message = table.refused()
    assert table.pipeline("failures", "data").stdout == f"The last build was blocked by an error: {message}\n"
    assert "last build BLOCKED by an error" in table.pipeline("status").stdout
    (table.source / "b.csv").unlink()
    table.build()
    assert table.report("status")[0]["blocked_by"] == []


@pytest.mark.parametrize("way", ["command", "steps"])
def test_status_tells_of_a_split_file_that_stopped_the_build(table, way):
    for name, rows in (("train", "a.csv:1"), ("val", "a.csv:2")):
        (table.root / f"{name}.csv").write_text(f"sample_id\n{rows}\n")
    write(table, "1,a,x", "2,b,x").configure(
        split={"method": "files", "train_path": "train.csv", "val_path": "val.csv"}
    )
    table.build()
    (table.root / "val.csv").unlink()
    table.pipeline("build") if way == "command" else table.refused()
    assert "last build BLOCKED by an error" in table.pipeline("status").stdout


def test_diff_compares_a_column_whose_name_changed_its_case(table):
    for text in ("id,x,label\n1,5,a\n2,6,b\n", "id,X,label\n1,5,a\n2,7,b\n"):
        (table.source / "a.csv").write_text(text)
        table.configure(options={"label": "label", "id": "id"}).build()
    assert table.report("diff", "data")["records"]["changed"]["first"] == ["2"]


def test_gc_removes_nothing_where_a_pinned_version_has_lost_its_manifest(table):
    first, _ = (write(table, f"{n},a,x").build().version for n in range(2))
    table.pipeline("pin", f"data@{first}", "old")
    (table.store / "versions" / first / "manifest.json").unlink()
    before, result = sorted(table.store.rglob("*.parquet")), table.pipeline("gc", "--keep", 0)
    assert (result.exit_code, f"removed nothing. Version {first} is pinned as old" in result.stdout) == (1, True)
    assert sorted(table.store.rglob("*.parquet")) == before
    assert [table.pipeline("show", f"data@{name}").exit_code for name in ("old", "unknown")] == [1, 2]
    table.pipeline("unpin", "data", "old")
    assert "is named by fitted_from" in table.configure(fitted_from=first).pipeline("gc").stdout


@pytest.mark.parametrize("words", [("export", "data", "--to"), ("freeze", "data"), ("show", "data", "--html")])
def test_a_url_is_no_place_to_write(table, words):
    result = table.pipeline(*words, "s3://bucket/out")
    assert (result.exit_code, "not a URL" in result.stderr) == (2, True)


def test_gc_deletes_no_file_that_no_build_wrote(table):
    write(table, "1,a,x").build()
    own = [table.store / name for name in ("shards/part-0.parquet", "shards/.notes.tmp", ".notes.tmp")]
    for path in own:
        path.write_text("mine")
    assert table.pipeline("gc", "--keep", 0).exit_code == 0
    assert all(path.exists() for path in own)


def test_gc_sees_a_version_behind_a_link_and_refuses_shards_behind_one(table):
    old = write(table, "1,a,x").build().version
    write(table, "2,a,x").build()
    for name, code in ((f"versions/{old}", 0), ("shards", 1)):
        (table.store / name).symlink_to((table.store / name).rename(table.root / f"moved {code}"))
        assert table.pipeline("gc").exit_code == code
        assert table.pipeline("verify", f"data@{old}").exit_code == 0


def test_a_users_links_among_the_versions_add_none(table):
    version = write(table, "1,a,x").build().version
    (table.store / "versions/best").symlink_to(version)
    (table.store / "versions/loop").symlink_to(".")
    assert open_manifest(table.store).folder.versions() == [version]


def test_a_report_replaces_no_other_kind_of_file(table):
    write(table, "1,a,x").build()
    assert table.pipeline("show", "data", "--html", path := table.source / "a.csv").exit_code == 2
    assert path.read_text().endswith("1,a,x")


@pytest.mark.parametrize(
    "change",
    [
        {"options": {"label": "kind"}},
        {"options": {"label": "label", "duplicates": "last"}},
        {"split": {"val": 0, "seed": 1}},
        {"filter": [["n", ">", 0]]},
    ],
)
def test_status_tells_of_changed_settings(table, change):
    write(table, "1,a,x").build()
    assert "CHANGED" not in table.configure(loader={"batch_size": 3}).pipeline("status").stdout
    assert "source unchanged; settings or recipe CHANGED" in table.configure(**change).pipeline("status").stdout


def test_a_moved_project_has_the_same_settings(table):
    (table.root / "ids.csv").write_text("sample_id\na.csv:1")
    write(table, "1,a,x").configure(split={"method": "files", "train_path": "ids.csv"}).build()
    moved = Workspace(shutil.copytree(table.root, table.root.with_name(f"{table.root.name} é")), **table.dataset)
    assert moved.report("status")[0]["settings_changed"] is False


def test_a_copied_dataset_is_verified_shown_and_exported_without_a_config(table):
    version = write(table, "1,a,x").build().version
    copy = shutil.copytree(table.store, table.root / "copy")
    table.config.unlink()
    assert table.report("show", f"{copy}@{version}")["splits"]["train"]["samples"] == 1
    assert table.pipeline("export", copy, "--to", table.root / "flat").exit_code == 0
    assert table.pipeline("verify", copy).exit_code == 0
    next(copy.glob("shards/*.records.parquet")).unlink()
    assert table.pipeline("verify", copy).exit_code == 1
