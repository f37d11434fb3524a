"""Runs the benchmarks whose names contain any of the arguments, or all.

Their rows replace those of the last run in `results.json`, from which it writes `results.md` and `results.svg`.
"""

import json
import os
import subprocess
import sys

# No peer may call home.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", LITDATA_DISABLE_VERSION_CHECK="1")
os.environ.update(HF_DATASETS_DISABLE_PROGRESS_BARS="1", TF_CPP_MIN_LOG_LEVEL="3", DAGSTER_DISABLE_TELEMETRY="1")

from benchmarks import beatmaps, captions, device, interfaces, scale, script_cache, streaming, tables, text, training
from benchmarks.chart import chart
from benchmarks.measure import HOME, ROWS, in_markdown

MODULES = (beatmaps, tables, captions, text, script_cache, training, device, scale, streaming, interfaces)
HEADERS = {"ratios": ("work", "Shardwright", "against", "ratio", "goal"), "interfaces": interfaces.COLUMNS}


def main() -> None:
    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.2f}\n", flush=True)
    HOME.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if (path := HOME / "results.json").exists() else {}
    names = [f"{module.__name__}.{benchmark.__name__}" for module in MODULES for benchmark in module.BENCHMARKS]
    for name in (name for name in names if any(word in name for word in sys.argv[1:] or [""])):
        ROWS.write_text("")
        # A process of its own, so that none inherits another's memory or threads.
        subprocess.run([sys.executable, "-c", f"import {name.rpartition('.')[0]}; {name}()"], check=True)
        results[name] = list(map(json.loads, ROWS.read_text().splitlines()))
        path.write_text(json.dumps(results))
    rows, lines = [row for name in names for row in results.get(name, [])], []
    for table, header in HEADERS.items():
        lines += [
            *map(in_markdown, [header, ["---"] * len(header), *(r["cells"] for r in rows if r["table"] == table)]),
            "",
        ]
    (HOME / "results.md").write_text("\n".join(lines))
    (HOME / "results.svg").write_text(chart([row["bar"] for row in rows if row["bar"]]))


if __name__ == "__main__":
    main()
