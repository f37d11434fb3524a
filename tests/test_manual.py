"""The manual's commands work, and so does the package outside its checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
import yaml

from pipeline.demo.beatmaps import write
from tests.support.workspace import REPOSITORY


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (REPOSITORY / page).read_text())


def run(command, folder, programs=None, **environment):
    path = f"{programs or os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PATH": path,
        **environment,
    }
    result = subprocess.run(
        command, shell=isinstance(command, str), cwd=folder, env=settings, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_readmes_first_screen(tmp_path):
    setup, usage = blocks("README.md", "sh")
    for line in setup.splitlines():  # `make test` is what runs this, and the demo has its own test.
        assert ".venv/bin/" in run(line.replace("make", "make --dry-run", 1), REPOSITORY)
    (tmp_path / "osu/Songs").mkdir(parents=True)
    write(tmp_path / "osu/Songs", 7)
    (tmp_path / "pipeline.yaml").write_text(blocks("README.md", "yaml")[0])
    for line in usage.splitlines()[1:]:
        run(line.replace("pipeline ui", "pipeline ui --help"), tmp_path, HOME=str(tmp_path))
    assert "torch.Size([256, 80, 64])" in run([sys.executable, "-c", blocks("README.md", "python")[0]], tmp_path)


def test_the_ci_workflow(tmp_path):
    steps = yaml.safe_load(blocks("docs/ci.md", "yaml")[0])["jobs"]["build"]["steps"]
    commands = " && ".join(step["run"] for step in steps if not step.get("run", "pip ").startswith("pip "))
    run("pipeline init", tmp_path)
    assert "demo: no published version" in run(commands, tmp_path, PIPELINE_PUBLISH="0")
    assert "source unchanged" in run(commands, tmp_path, PIPELINE_PUBLISH="1")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_works_in_an_empty_folder(tmp_path, origin):
    clone, home, project = (tmp_path / name for name in ("clone", "venv", "project"))
    shutil.copytree(REPOSITORY / "pipeline", clone / "pipeline", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, clone)
    if origin == "git":
        run("git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test", clone)
    else:
        run("pip wheel --quiet --no-deps .", clone)
    venv.create(home)
    target = f"git+file://{clone}" if origin == "git" else next(clone.glob("*.whl"))
    run(["pip", "--python", home / "bin/python", "install", "--quiet", "--no-deps", target], tmp_path)
    # It borrows the dependencies. A folder that is added so has its own hooks ignored, and with them the checkout.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    project.mkdir()
    program = "import pipeline; print(pipeline.__file__, len(list(pipeline.load_bundle('store/demo').val_loader)))"
    place, batches = run(f'pipeline init && pipeline build && python -c "{program}"', project, home / "bin").split()[
        -2:
    ]
    assert place.startswith(str(home))
    assert int(batches) > 0
