"""Runs the benchmarks whose names contain any of the arguments, or all, and prints a Markdown table."""

import os
import sys

from benchmarks import beatmaps

print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.2f}\n")
print("| work | Shardwright | against | ratio | goal |\n|---|---|---|---|---|")
for module in (beatmaps,):
    for benchmark in module.BENCHMARKS:
        if any(word in f"{module.__name__}.{benchmark.__name__}" for word in sys.argv[1:] or [""]):
            benchmark()
