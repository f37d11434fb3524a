"""The real web server, daemon and browser, on loopback."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.workspace import Workspace


def eventually(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, KeyError):
            if result := condition():
                return result
        time.sleep(0.5)
    pytest.fail("It never happened.")


class Server:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, query):
        request = urllib.request.Request(
            f"{self.url}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return json.load(answer)["data"]

    def runs(self, status):
        """The tags of each."""
        runs = self.ask("{ runsOrError { ... on Runs { results { status tags { key } } } } }")["runsOrError"]["results"]
        return [{tag["key"] for tag in run["tags"]} for run in runs if run["status"] == status]

    def assets(self):
        return self.ask("{ assetNodes { id } }")["assetNodes"]


@contextmanager
def running_ui(space):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "pipeline", "ui", "--port", str(port)]
    ignoring = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)  # As a shell's background job is.
    with subprocess.Popen(command, preexec_fn=ignoring, cwd=space.root, env=space.environment()) as process:
        try:
            eventually((server := Server(port)).assets)
            yield server
        finally:
            process.terminate()


def test_the_daemon_fires_the_schedule_and_the_sensor_beside_earlier_history(table):
    (table.source / "a.csv").write_text("a,label\n1,x\n")
    assert table.pipeline("build").exit_code == 0
    first, nightly = table.latest, {"recipe": "text", "source": "builtin:demo", "options": {"tokenizer": "bytes"}}
    settings = {"settle_seconds": 1, "datasets": {"data": {**table.dataset, "watch": True}}}
    with running_ui(table.configure(settings)) as server:
        assert ["started_by" in tags for tags in server.runs("SUCCESS")] == [True]
        assert server.ask("{ shouldShowNux }") == {"shouldShowNux": False}
        settings["datasets"]["nightly"] = {**nightly, "schedule": "* * * * *", "timezone": "Asia/Tokyo"}
        table.configure(settings)
        eventually(lambda: len(server.assets()) == 14)
        (table.source / "a.csv").write_text("a,label\n1,x\n2,y\n")
        for tag in ("dagster/sensor_name", "dagster/schedule_name"):
            eventually(lambda tag=tag: any(tag in tags for tags in server.runs("SUCCESS")))
    assert (table.latest != first, (table.root / "store/nightly/latest").exists()) == (True, True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_demo_passes_in_the_browser_and_a_broken_source_fails_with_its_reason(tmp_path):
    space, pictures = (
        Workspace(tmp_path, recipe="beatmaps", source="builtin:demo"),
        os.environ.get("SCREENSHOTS", tmp_path),
    )
    quiet = ["--disable-quic", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with running_ui(space) as server, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)

        def materialize(outcome):
            page.goto(f"{server.url}/locations/pipeline.definitions/jobs/build_data")
            page.get_by_role("button", name=re.compile("Materialize all")).click()
            eventually(lambda: server.runs(outcome))
            page.goto(f"{server.url}/assets/data/samples?view=checks&checkDetail=failure_count")

        materialize("SUCCESS")
        expect(page.get_by_text("1 of 25 records failed").first).to_be_visible()
        page.screenshot(path=f"{pictures}/passed.png")
        page.goto(f"{server.url}/assets/data/manifest")
        page.get_by_role("row").filter(has_text=re.compile(r"^samples.*Show Markdown")).first.get_by_text(
            "Show Markdown"
        ).click()
        expect(page.get_by_role("dialog").locator("img[src^='data:image/png']")).to_have_count(8)
        page.wait_for_timeout(500)
        page.screenshot(path=f"{pictures}/samples.png")

        for song in sorted(space.store.glob("work/demo-*/*/audio.wav"))[:2]:
            song.write_text("not audio")
        materialize("FAILURE")
        expect(page.get_by_text("4 records failed: audio can't be decoded").first).to_be_visible()
        page.screenshot(path=f"{pictures}/failed.png")
