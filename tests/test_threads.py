import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.threads import in_order


def test_a_helping_caller_does_waiting_jobs_and_still_gets_results_and_errors_in_order():
    started, released = threading.Event(), threading.Event()

    def slow():
        started.set()
        return released.wait(30) and "first"

    def failing():
        released.set()
        raise OSError("third")

    def jobs():
        yield slow
        started.wait(30)
        yield threading.current_thread
        yield failing

    with ThreadPoolExecutor(1) as pool:
        results = in_order(pool, jobs(), 2, helping=True)
        assert [next(results), next(results)] == ["first", threading.current_thread()]
        with pytest.raises(OSError, match="third"):
            next(results)
