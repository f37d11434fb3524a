"""`pipeline ui`: runs `dagster dev` on loopback, and reloads it when the config, or a file that it names, is edited."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress

from pipeline.assets.home import dagster_home
from pipeline.config.load import Project, load_project
from pipeline.errors import PipelineError


def serve(project: Project, port: int) -> int:
    home = dagster_home(project)
    settings = {
        "DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS": "900",  # Listing a large source can take more than the usual minute.
        **os.environ,
        "DAGSTER_HOME": str(home),
        "PIPELINE_CONFIG": str(project.path),
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    command = [sys.executable, "-m", "dagster", "dev", "-m", "pipeline.definitions", "-h", "127.0.0.1", "-p", str(port)]
    # First, since a shell's background job ignores SIGINT, and the server would inherit that and never stop.
    stops: list[int] = []
    for name in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, lambda number, frame: stops.append(number))
    server, loaded = subprocess.Popen(command, env=settings, process_group=0), project.digest
    while True:
        if stops:
            stops.clear()
            server.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            return server.wait(0.5)
        if (now := project.digest_now()) != loaded and _reload(port):
            loaded = now
            # It may now name other files, which costs one more reload. A user's recipe may exit on import.
            with suppress(PipelineError, SystemExit):
                project = load_project(project.path)


def _reload(port: int) -> bool:
    query = json.dumps({"query": "mutation { reloadWorkspace { __typename } }"}).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", query, {"Content-Type": "application/json"})
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120):
        return True
    return False
