"""Timing contenders in turns, so that a busy moment of the machine falls on all of them."""

import os
import time
from statistics import median


def time_in_turns(contenders, rounds, before=lambda: None):
    """The seconds of each call of each contender, by name. `before` each call is not timed."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            before()
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    return seconds


def print_ratios(title, seconds, rows=None):
    """The first contender is ours."""
    ours = median(next(iter(seconds.values())))
    print(f"\n{title}{f', {rows:,} rows' if rows else ''}; {len(os.sched_getaffinity(0))} cores")
    for name, times in seconds.items():
        middle = median(times)
        rate = f", {rows / middle:,.0f} rows/s" if rows else ""
        print(
            f"  {name:<34} {middle / ours:6.2f} x our time: median {middle:.3g} s "
            f"({min(times):.3g} to {max(times):.3g}){rate}",
            flush=True,
        )
