"""Timing contenders in turns, so that a busy moment of the machine falls on all of them."""

import os
import platform
import time
from statistics import median


def time_in_turns(contenders, rounds):
    """The seconds of each call of each contender, by name."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    return seconds


def print_ratios(seconds, rows):
    """The first contender is ours."""
    ours = median(next(iter(seconds.values())))
    print(f"{rows:,} rows; {os.cpu_count()} cores, {platform.machine()}")
    for name, times in seconds.items():
        middle = median(times)
        print(
            f"{name:<34} median {middle:8.3f} s ({min(times):.3f} to {max(times):.3f}), "
            f"{rows / middle:>9,.0f} rows/s, {middle / ours:6.1f} x our time"
        )
