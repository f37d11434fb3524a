import os
import signal

import loky

from pipeline.build.context import Build
from pipeline.build.engines.tasks import run_all
from pipeline.build.entries import Entry
from pipeline.config.load import load_project


def run(space, work, count, workers):
    space.config.write_text(space.config.read_text().replace("{", f'{{"workers": {workers}, ', 1))
    return run_all(Build(load_project(space.config), "data"), work, entries(count), "did")


def entries(count):
    return [Entry(str(number), None, {}, 1 << 20) for number in range(count)]


def test_a_unit_that_kills_its_worker_is_found_and_costs_no_other(space):
    def work(task):
        if any(entry.key == "2" for entry in task):
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    results = {entry.key: result for task, result in run(space, work, 6, 2) for entry in task}
    assert results == {"0": "done", "1": "done", "2": None, "3": "done", "4": "done", "5": "done"}


def test_workers_caps_the_processes(space):
    processes = [process for _, process in run(space, lambda task: os.getpid(), 20, 1)]
    assert len(processes) > 1
    assert len(set(processes)) == 1
    assert os.getpid() not in processes


def test_a_users_tiny_units_are_shared_among_the_workers(space):
    space.configure(recipe="tests.support.recipes:Odd", options={})
    build, tiny = Build(load_project(space.config), "data"), [Entry(str(number), None, {}, 1) for number in range(6)]
    assert max(size for _, size in run_all(build, len, tiny, "did")) <= -(-6 // loky.cpu_count())


def test_ctrl_c_leaves_a_worker_silent_whether_it_starts_or_idles(space):
    program = """
import os, signal, time
from pipeline.build.engines.local import Processes
engine = Processes(1, 1, {})
first = engine.submit(os.getpid)
(worker,) = engine._pool._processes
while not first.done():
    os.kill(worker, signal.SIGINT)
    time.sleep(0.01)
os.kill(worker, signal.SIGINT)
assert first.result() == engine.submit(os.getpid).result() == worker
"""
    result = space.python("-c", program)
    assert (result.returncode, result.stderr) == (0, "")
