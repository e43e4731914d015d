"""A pool starts and ends without a word, and leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
from helpers import wait_until

from gramshard.runtime.errors import RetryableError
from gramshard.runtime.processes import early_pool, process_pool

CTRL_C_AT_THE_START = """
import psutil, signal
from gramshard.runtime.processes import process_pool
with process_pool(2) as pool:
    answer = pool.submit(len, "four")
    for child in psutil.Process().children():
        child.send_signal(signal.SIGINT)
    print(answer.result(), pool.submit(len, "again").result())
"""


def held():
    """Other tests' threads come and go, so only the pool's count."""
    threads = {x.native_id for x in threading.enumerate() if x.name.startswith("gramshard-pool")}
    family = psutil.Process().children(recursive=True)
    children = (x for x in family if "_run_child" in " ".join(x.cmdline()))
    return threads | {child.pid for child in children}


def fill_the_pipe(pool):
    os.kill(pool.submit(os.getpid).result(), signal.SIGSTOP)
    unread = pool.submit(len, bytes(2**22))
    pool.submit(time.sleep, 60)
    wait_until(unread.running)


@pytest.mark.parametrize(
    "use",
    [lambda pool: None, lambda pool: pool.submit(len, "").result(), fill_the_pipe],
    ids=["unused", "idle", "sending"],
)
def test_a_pool_takes_its_threads_and_processes_with_it(use):
    before = held()
    with process_pool(1) as pool:
        use(pool)
    assert held() <= before


def test_an_early_pool_may_go_unused():
    before = held()
    with early_pool("json"):
        assert held() - before
    assert held() <= before


def test_the_work_for_the_meantime_starts_with_the_first_call_and_ends_with_the_block():
    done = []
    with early_pool("json", partial(done.append, "unused")):
        pass
    with early_pool("json", lambda: done.append(time.sleep(0.2))), process_pool(1) as pool:
        pool.submit(len, "").result()
    assert done == [None]


def test_workers_share_what_was_preloaded_and_a_failed_preload_stops_nothing():
    preloads = [partial(json.loads, "{"), partial(os.chdir, "/")]
    with early_pool("colorsys"), process_pool(2, preloads=preloads) as pool:
        state = "__import__('os').getcwd(), 'colorsys' in __import__('sys').modules"
        assert [pool.submit(eval, state, {}).result() for _ in range(2)] == [("/", True)] * 2
        assert len({pool.submit(os.getpid).result() for _ in range(2)}) == 2


def test_no_worker_outlives_the_process_that_forked_it():
    with pytest.raises(RetryableError, match="worker process died"), process_pool(2) as pool:
        os.kill(pool.submit(os.getppid).result(), signal.SIGKILL)
        pool.submit(time.sleep, 60).result()


def test_many_threads_may_kill_a_pool_at_once():
    """As Beam's do after a Ctrl-C. None returns before all is gone."""
    together = threading.Barrier(4)

    def kill():
        together.wait()
        pool.kill()
        return held() & of_the_pool

    before = held()
    with process_pool(1) as pool, ThreadPoolExecutor(4) as threads:
        fill_the_pipe(pool)
        of_the_pool = held() - before
        left = [threads.submit(kill) for _ in range(4)]
    assert of_the_pool and not any(each.result() for each in left)


def test_a_starting_worker_leaves_ctrl_c_to_its_parent():
    command = [sys.executable, "-c", CTRL_C_AT_THE_START]  # a program's first pool starts helpers
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("4 5\n", "")


def test_an_error_comes_back_with_its_traceback_and_the_worker_goes_on():
    with process_pool(1) as pool:
        error = pool.submit(json.loads, "{").exception()
        assert pool.submit(json.loads, "[1]").result() == [1]
    assert isinstance(error, json.JSONDecodeError) and "raw_decode" in error.__notes__[0]


def test_a_worker_that_dies_is_a_retryable_error():
    with pytest.raises(RetryableError, match="worker process died"), process_pool(1) as pool:
        pool.submit(os._exit, 1).result()
