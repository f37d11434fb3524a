import json

from tests.support.recipes import write_scripts
from tests.support.workspace import Workspace


def test_the_summary_accounts_for_everything(space):
    space.configure(source="builtin:demo", options={"keys": 7}, filter=[["title", "!=", "Study 1"]])
    result = space.pipeline("build")
    assert result.exit_code == 0
    for text in (f"version {space.latest} published", "12 encoded, 0 reused", "2 records: filter", "Broken.osu: line"):
        assert text in result.stdout
    assert f"{len(space.manifest.split('train')):,} samples" in result.stdout
    again = space.pipeline("build", "data").stdout
    assert "is unchanged" in again
    assert "0 encoded, 12 reused" in again


def test_a_blocked_dataset_exits_1_and_stops_no_other(songs):
    songs.config.write_text(
        json.dumps({"datasets": {"config": {**songs.dataset, "source": "x"}, "my-7.k": songs.dataset}})
    )
    result = songs.pipeline("build")
    assert result.exit_code == 1
    assert "config: BLOCKED" in result.stdout
    assert (songs.root / "store/my-7.k/latest").exists()


def test_a_bad_config_or_name_exits_2_without_a_traceback(songs):
    unknown = songs.pipeline("build", "dta")
    assert (unknown.exit_code, "Did you mean 'data'?" in unknown.stderr) == (2, True)
    bad = songs.configure(loader={"batch_size": 0}).pipeline("build")
    assert (bad.exit_code, "loader.batch_size" in bad.stderr, "Traceback" in bad.output) == (2, True, False)


def test_a_file_name_cannot_steer_the_terminal(songs):
    (songs.source / "set 0/\x1b[2J.osu").write_text("junk")
    output = songs.pipeline("build").output
    assert "\\x1b[2J.osu" in output
    assert "\x1b" not in output


def test_building_never_imports_torch(songs):
    (songs.root / "torch.py").write_text("raise SystemExit('torch was imported')")
    assert songs.python("-m", "pipeline", "build", PYTHONPATH=str(songs.root)).returncode == 0


def test_json_is_all_that_stdout_holds(tmp_path):
    (tmp_path / "loud.py").write_text(
        "from tests.support.recipes import Scripted\nprint('imported')\n"
        "import atexit\natexit.register(print, 'ending')\n"
        "class Loud(Scripted):\n    def encode(self, unit):\n        print('encoding', flush=True)\n"
        "        yield from super().encode(unit)\n"
    )
    space = Workspace(tmp_path, recipe="loud:Loud", split={"val": 0})
    write_scripts(space, a={"records": 1}, b={"records": 2})
    for command in ("build", "status"):
        result = space.python("-m", "pipeline", command, "--json")
        assert json.loads(result.stdout)[0]["version"] == space.latest and "imported" in result.stderr
