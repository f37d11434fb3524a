import os
import signal

from pipeline.build.catalog import Entry
from pipeline.build.fingerprints import Fingerprint
from pipeline.build.workers import run_all


def entries(count):
    return [Entry(str(number), None, {"": Fingerprint(1 << 20, "", "")}) for number in range(count)]


def test_a_unit_that_kills_its_worker_is_found_and_costs_no_other():
    def work(task):
        if any(entry.key == "2" for entry in task):
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    results = {entry.key: result for task, result in run_all(work, entries(6), 2) for entry in task}
    assert results == {"0": "done", "1": "done", "2": None, "3": "done", "4": "done", "5": "done"}


def test_workers_caps_the_processes():
    processes = [process for _, process in run_all(lambda task: os.getpid(), entries(20), 1)]
    assert len(processes) > 1
    assert len(set(processes)) == 1
    assert os.getpid() not in processes
