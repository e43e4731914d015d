"""Time, peak memory and peak disk of `gramshard build`, on corpora of rising size.

python benchmarks/build_scaling.py SMALL LARGER... [--stages]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def bytes_in(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def note_peak_memory(pid, peaks):
    """The kernel's own high-water mark of each process, so that no peak falls between two looks."""
    with suppress(OSError, StopIteration):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        peaks[pid] = 1024 * int(next(x for x in status if x.startswith("VmHWM")).split()[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                note_peak_memory(int(child), peaks)


def measure(corpus, show_stages):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gramshard.cli", "build", corpus, "-o", f"{folder}/out"]
        peaks, disk, opened, started = {}, 0, {}, time.time()
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            note_peak_memory(process.pid, peaks)
            disk = max(disk, bytes_in(folder))
            for mark in Path(folder).glob(".*/done/*.json"):
                with suppress(FileNotFoundError):
                    opened.setdefault(mark.stem, (mark.stat().st_mtime, max(peaks.values())))
            time.sleep(0.25)
        if process.returncode:
            sys.exit(f"The build of {corpus} failed.")
        ended = time.time()
        if show_stages:
            for stage, (at, peak) in sorted(opened.items(), key=lambda item: item[1]):
                print(f"  {stage:<14} opened at {at - started:6.1f} s, peak {peak / 1e6:.0f} MB")
        inspect = [sys.executable, "-m", "gramshard.cli", "inspect", f"{folder}/out"]
        subprocess.run(inspect, stdout=subprocess.DEVNULL, check=True)
        print(f"  inspect took {time.time() - ended:.2f} s")
        driver = peaks.pop(process.pid)
        return ended - started, driver, max(peaks.values()), disk, bytes_in(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("--stages", action="store_true")
    args = parser.parse_args()
    before = None
    for corpus in args.corpora:
        seconds, driver, worker, disk, dataset = measure(corpus, args.stages)
        peak = max(driver, worker)
        ratios = (
            f"; {seconds / before[0]:.1f} x time, {peak / before[1]:.2f} x peak" if before else ""
        )
        print(
            f"{corpus.stat().st_size / 1e6:,.0f} MB: {seconds:.1f} s; peak memory of the driver "
            f"{driver / 1e6:,.0f} MB and of a worker {worker / 1e6:,.0f} MB; peak disk "
            f"{disk / 1e6:,.0f} MB; dataset {dataset / 1e6:,.0f} MB{ratios}",
            flush=True,
        )
        before = seconds, peak


if __name__ == "__main__":
    main()
