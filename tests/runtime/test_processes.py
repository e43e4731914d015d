"""A pool starts and ends without a word, and leaves nothing behind."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import wait_until

from gramshard.runtime.processes import early_worker, process_pool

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
    names = ("ExecutorManagerThread", "QueueFeederThread")  # other tests' threads come and go
    threads = {thread.native_id for thread in threading.enumerate() if thread.name in names}
    return threads | {*Path("/dev/shm").glob(f"sem.loky-{os.getpid()}-*")}


def fill_the_pipe(pool):
    pool.submit(time.sleep, 60)
    unread = pool.submit(len, bytes(2**22))
    wait_until(unread.running)


@pytest.mark.parametrize(
    "use",
    [lambda pool: None, lambda pool: pool.submit(len, "").result(), fill_the_pipe],
    ids=["unused", "idle", "sending"],
)
def test_a_pool_takes_its_threads_and_semaphores_with_it(use):
    before = held()
    with process_pool(1) as pool:
        use(pool)
    assert held() <= before


def test_an_early_worker_may_go_unused():
    before = held()
    with early_worker("json"):
        assert held() - before
    assert held() <= before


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
