"""Real servers for the tests, on loopback: S3, a Dask cluster, and a relay that drops calls."""

import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from helpers import wait_until
from pyarrow import fs

LOOPBACK = "127.0.0.1"
KEY, SECRET = "test-key", "test-secret"
WEED = shutil.which("weed", path=Path(sys.prefix, "seaweedfs/bin")) or shutil.which("weed")


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
    }


@contextmanager
def running(command, log, **options):
    with log.open("w") as sink:
        process = subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def seaweedfs(folder, bucket):
    """Yields the server's process and its S3 port, once the bucket takes objects."""
    services = ("master", "volume", "filer", "s3")
    flags = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    user["actions"] = ["Admin", "Read", "List", "Write"]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = [
        *(WEED, "server", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}"),
        *("-master.telemetry=false", "-master.electionTimeout=300ms", "-volume.max=100"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    # A new server makes every volume after its first wait for 15 s.
    environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with running(command, folder / "log", cwd=folder, env=environment) as process:
        wait_until(lambda: _takes_objects(ports["s3.port"], bucket))
        yield process, ports["s3.port"]


def s3_client(port):
    return fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"http://{LOOPBACK}:{port}",
        allow_bucket_creation=True,
        retry_strategy=fs.AwsStandardS3RetryStrategy(1),
    )


def _takes_objects(port, bucket):
    try:
        client = s3_client(port)
        client.create_dir(bucket)
        with client.open_output_stream(f"{bucket}/ready") as sink:
            sink.write(bytes(2**20))
    except OSError:
        time.sleep(0.2)
        return False
    return True


@contextmanager
def gcs_emulator(folder, bucket):
    """Yields its address. Left alone it serves one call at a time, and Arrow makes several."""
    (port,) = free_ports(1)
    script = (
        "import http.server as h, runpy; h.HTTPServer = h.ThreadingHTTPServer; "
        "runpy.run_module('gcp_storage_emulator', run_name='__main__')"
    )
    flags = [f"--host={LOOPBACK}", f"--port={port}", "--in-memory", f"--default-bucket={bucket}"]
    with running([sys.executable, "-c", script, "start", *flags], folder / "log", cwd=folder):
        wait_until(lambda: _answers(port))
        yield f"http://{LOOPBACK}:{port}"


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port. `drops(request line)` says which to cut, part-way."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target):
        super().__init__((LOOPBACK, 0), None)
        self.port, self._target = self.server_address[1], target
        self.drops = lambda request: False
        self.requests, self.dropped = [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection((LOOPBACK, self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed = threading.Event()
            threading.Thread(
                target=self._answer, args=(server, client, doomed), daemon=True
            ).start()
            with suppress(OSError):
                while data := client.recv(2**16):
                    if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                        self.requests.append(request := data.split(b" HTTP/")[0].decode())
                        if self.drops(request):
                            self.dropped.append(request)
                            if request.startswith("PUT"):
                                return
                            doomed.set()
                    server.sendall(data)

    def _answer(self, server, client, doomed):
        with suppress(OSError):
            while data := server.recv(2**16):
                if doomed.is_set():
                    client.sendall(data[:-8])
                    break
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


@contextmanager
def dask_cluster(folder, workers=2):
    """Yields the scheduler's address, its process and the workers'."""
    from distributed import Client

    program, file = Path(sys.executable).with_name("dask"), folder / "scheduler.json"
    common = [
        *("--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
        *("--scheduler-file", file),
    ]
    worker = [program, "worker", *common, "--nthreads", 1, "--no-nanny", "--memory-limit", 0]
    commands = [[program, "scheduler", *common, "--port", 0], *[worker] * workers]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(command, folder / f"{number}.log", cwd=folder))
            for number, command in enumerate(commands)
        ]
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
            address = client.scheduler.address
        yield address, processes[0], processes[1:]
