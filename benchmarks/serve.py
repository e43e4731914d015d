"""`gramshard serve` beside fastText behind FastAPI, under connections that each send single texts.

    python benchmarks/serve.py TRAIN.tsv TEST.tsv [--workers 1] [--connections 64] [--seconds 10]

The files hold `text<TAB>label` lines. Both servers run on uvicorn with uvloop and httptools, on the
same cores, one for each worker. The load comes from the remaining cores, if there are any.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles
from urllib.request import urlopen

import psutil
import uvloop

PEERS = Path(__file__).with_name("peers")
GRAMSHARD = [sys.executable, "-m", "gramshard.cli"]
LENGTH = re.compile(rb"content-length: (\d+)")


class Client(asyncio.Protocol):
    """Sends a request as soon as the last is answered. An HTTP library would be the bottleneck."""

    def __init__(self, requests, until, latencies, errors):
        self.requests, self.until, self.latencies, self.errors = requests, until, latencies, errors
        self.closed = asyncio.Future()

    def connection_made(self, transport):
        self.transport = transport
        self.send()

    def send(self):
        self.answer, self.sent = b"", time.perf_counter()
        if self.sent < self.until:
            self.transport.write(next(self.requests))
        else:
            self.transport.close()

    def data_received(self, data):
        self.answer += data
        head, gap, body = self.answer.partition(b"\r\n\r\n")
        if gap and len(body) >= int(LENGTH.search(head)[1]):
            is_right = head.startswith(b"HTTP/1.1 200") and b'"label"' in body
            (self.latencies if is_right else self.errors).append(time.perf_counter() - self.sent)
            self.send()

    def connection_lost(self, _):
        if self.sent < self.until:
            self.errors.append(None)
        self.closed.set_result(None)


async def load(port, requests, connections, seconds):
    latencies, errors, until = [], [], time.perf_counter() + seconds
    connect = asyncio.get_running_loop().create_connection
    opened = await asyncio.gather(
        *(
            connect(lambda: Client(requests, until, latencies, errors), "127.0.0.1", port)
            for _ in range(connections)
        )
    )
    await asyncio.gather(*(client.closed for _, client in opened))
    return latencies, len(errors)


def requests_of(path):
    lines = Path(path).read_text(encoding="utf-8").rstrip("\n").split("\n")
    bodies = [json.dumps({"texts": [line.rpartition("\t")[0]]}).encode() for line in lines]
    head = b"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return itertools.cycle([head + b"content-length: %d\r\n\r\n%s" % (len(x), x) for x in bodies])


def train_both(train, folder):
    """Return the commands that serve the two models."""
    ours = [*GRAMSHARD, "run", train, "--text=1", "--label=2", "-o", folder]
    job, cleaned = [sys.executable, PEERS / "fasttext_job.py"], folder / "cleaned"
    theirs = [*job, "clean", train, cleaned], [*job, "train", cleaned, folder / "peer.bin", "5"]
    for command in (ours, *theirs):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    os.environ["FASTTEXT_MODEL"] = str(folder / "peer.bin")
    return {
        "gramshard serve": [*GRAMSHARD, "serve", folder / "model"],
        "fastText behind FastAPI": [
            *(sys.executable, "-m", "uvicorn", "fasttext_api:app", f"--app-dir={PEERS}"),
            *("--loop=uvloop", "--http=httptools", "--log-level=warning", "--no-access-log"),
            *("--no-proxy-headers", "--no-server-header"),
        ],
    }


@contextmanager
def serving(command, cores):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [*command, "--host=127.0.0.1", f"--port={port}", f"--workers={len(cores)}"],
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    try:
        while server.poll() is None:
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/openapi.json"):
                break
            time.sleep(0.1)
        yield psutil.Process(server.pid), port
    finally:
        server.terminate()
        server.wait()


def cpu_seconds(server):
    return sum(sum(x.cpu_times()[:2]) for x in [server, *server.children(recursive=True)])


def measure(server, port, requests, connections, seconds):
    """Return requests a second, requests a CPU second, p50 and p99 in ms, and errors."""
    cpu, started = cpu_seconds(server), time.perf_counter()
    latencies, errors = uvloop.run(load(port, requests, connections, seconds))
    took, cpu = time.perf_counter() - started, cpu_seconds(server) - cpu
    cuts = quantiles(latencies, n=100)
    return len(latencies) / took, len(latencies) / cpu, 1e3 * cuts[49], 1e3 * cuts[98], errors


def report(results):
    ours = median(x[0] for x in next(iter(results.values())))
    for name, rounds in results.items():
        *figures, errors = zip(*rounds, strict=True)
        rate, cpu_rate, p50, p99 = map(median, figures)
        print(
            f"  {name:<24} {rate:7,.0f} requests/s ({min(figures[0]):,.0f} to "
            f"{max(figures[0]):,.0f}; ours is {ours / rate:.2f} x), {cpu_rate:,.0f} a CPU second, "
            f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, {sum(errors)} errors"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    for flag, default in {"workers": 1, "connections": 64, "seconds": 10, "rounds": 3}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    given = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    theirs, rest = cores[: given.workers], cores[given.workers :]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        commands = train_both(given.train, Path(folder))
        servers = {x: running.enter_context(serving(y, theirs)) for x, y in commands.items()}
        os.sched_setaffinity(0, rest or cores)
        results = {name: [] for name in servers}
        requests = {name: requests_of(given.test) for name in servers}
        for _ in range(1 + given.rounds):  # in turns, and the first round only warms up
            for name, server in servers.items():
                figures = measure(*server, requests[name], given.connections, given.seconds)
                results[name].append(figures)
    print(f"\n{given.connections} connections; {len(theirs)} of {len(cores)} cores serve")
    report({name: rounds[1:] for name, rounds in results.items()})


if __name__ == "__main__":
    main()
