"""Runs the benchmarks whose names contain any of the arguments, or all, and prints a Markdown table."""

import os
import subprocess
import sys

# No peer may call home.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", LITDATA_DISABLE_VERSION_CHECK="1")
os.environ.update(HF_DATASETS_DISABLE_PROGRESS_BARS="1", TF_CPP_MIN_LOG_LEVEL="3")

from benchmarks import beatmaps, captions, scale, script_cache, streaming, tables, text, training

if __name__ == "__main__":
    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.2f}\n")
    print("| work | Shardwright | against | ratio | goal |\n|---|---|---|---|---|", flush=True)
    for module in (beatmaps, tables, captions, text, training, script_cache, scale, streaming):
        for benchmark in module.BENCHMARKS:
            if any(word in f"{module.__name__}.{benchmark.__name__}" for word in sys.argv[1:] or [""]):
                # A process of its own, so that none inherits another's memory or threads.
                call = f"from {module.__name__} import {benchmark.__name__} as run; run()"
                subprocess.run([sys.executable, "-c", call], check=True)
