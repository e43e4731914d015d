"""`gramshard serve` as a real process, on loopback."""

import json
import re
import shutil
import signal
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import pytest
from fasttext_files import FastTextModel
from helpers import json_lines, run_command, wait_until
from processes import family_of, is_gone, listening_addresses
from prometheus_client.parser import text_string_to_metric_families
from servers import LOOPBACK, running

SECRET = "confidential"
# It fails on one text, and holds another until a file appears.
TRANSFORM = """
import time
from pathlib import Path

def check(batch):
    texts, folder = batch["text"].to_pylist(), Path(__file__).parent
    if any("fail" in text for text in texts):
        raise ValueError(texts)
    while "hold" in texts and not (folder / "go").exists():
        (folder / "held").touch()
        time.sleep(0.01)
    return batch
"""


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        wait_until(lambda: "/docs" in log.read_text() or process.poll() is not None, 120)
        found = re.search(r"http://127.0.0.1:(\d+)", log.read_text())
        assert found, log.read_text()
        self.url, self.port = found[0], int(found[1])

    def call(self, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(HTTPConnection(LOOPBACK, self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def predict(self, *texts, **options):
        status, answer = self.call("/predict", json.dumps({"texts": texts, **options}))
        return json.loads(answer)["predictions"] if status == 200 else (status, answer)

    def send(self, headers, body=b""):
        """Send a request exactly as it is given, and return the connection."""
        connection = socket.create_connection((LOOPBACK, self.port), timeout=60)
        connection.sendall(b"POST /predict HTTP/1.1\r\n%s\r\n\r\n%s" % (headers, body))
        return connection

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics")[1])
        samples = (x for family in families for x in family.samples)
        return sum(x.value for x in samples if (x.name, x.labels) == (f"gramshard_{name}", labels))


def status_of(connection):
    with connection, HTTPResponse(connection) as response:
        response.begin()
        return response.status


@contextmanager
def serving(folder, *words):
    (folder / "check.py").write_text(TRANSFORM)
    command = [sys.executable, "-m", "gramshard.cli", "serve", *words, "--port=0"]
    with running(command, folder / "log", cwd=folder) as process:
        try:
            yield Server(process, folder / "log")
        finally:
            process.terminate()
            process.wait(60)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    flags = ["--max-body-bytes=5000", "--max-texts=20", "--allowed-host=Api.Example"]
    folder = tmp_path_factory.mktemp("server")
    with serving(folder, model, "--transform=check.py:check", *flags) as started:
        yield started
    assert SECRET not in started.log.read_text()


def test_it_answers_as_predict_does_and_only_on_loopback(server, model, cli):
    texts = ["soup and bread", "", "a (late) goal, café 😀"]
    printed = cli("predict", model, *texts, "--json", "--top-k=2", "--threshold=0.6").out
    assert server.predict(*texts, top_k=2, threshold=0.6) == json_lines(printed)
    assert server.predict() == []
    assert json.loads(server.call("/health")[1])["status"] == "ok"
    assert listening_addresses(family_of(server.process)) == {LOOPBACK}


@pytest.mark.parametrize(
    ("body", "status", "problem"),
    [
        ("", 400, "must be JSON"),
        (f'{{"texts": ["{SECRET}', 400, "column"),
        (f'{{"texts": ["{SECRET} \\ud83d"]}}', 400, "lone surrogate"),
        (b'{"texts": ["\xff"]}', 400, "UTF-8"),
        ('{"texts": ' + "[" * 2_000, 400, "must be JSON"),
        ([SECRET], 422, "must be an object"),
        ({"texts": [], SECRET: 1}, 422, "no other keys"),
        ({}, 422, '"texts" must'),
        ({"texts": SECRET}, 422, '"texts" must'),
        ({"texts": [{SECRET: None}]}, 422, '"texts" must'),
        ({"texts": [[SECRET, SECRET]]}, 422, "must be a string"),
        *(({"texts": ["a"], "top_k": x}, 422, "1 to 1,000") for x in (0, 1_001, True, SECRET)),
        ({"texts": ["a"], "threshold": float("nan")}, 422, "0 to 1"),
        ({"texts": [SECRET] * 21}, 413, "at most 20 texts"),
        ({"texts": [SECRET * 500]}, 413, "5,000 bytes"),
        ({"texts": [f"fail {SECRET}"]}, 500, "log says where"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_without_an_echo(server, body, status, problem):
    before = server.metric("requests_total", status=str(status))
    found, answer = server.call(
        f"/predict?{SECRET}", body if isinstance(body, str | bytes) else json.dumps(body)
    )
    assert found == status and problem in json.loads(answer)["detail"]
    assert server.metric("requests_total", status=str(status)) == before + 1
    assert SECRET not in answer + server.log.read_text() + server.call("/metrics")[1]


def test_the_size_of_a_body_is_checked_whatever_its_header_says(server):
    stalled = server.send(b"content-length: 100", b'{"texts": []}')
    assert status_of(server.send(b"content-length: 999999999999")) == 413
    assert status_of(server.send(b"content-length: 5", b'{"texts": ["a"]}' * 500)) == 400
    unfinished = b"3e8\r\n%s\r\n" % (b" " * 1_000) * 6
    assert status_of(server.send(b"transfer-encoding: chunked", unfinished)) == 413
    assert server.call("/predict", iter([b'{"texts":', b" []}".ljust(4_991)]))[0] == 200
    server.send(b"content-length: 100", b"{").close()
    assert status_of(stalled) == 408
    assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        *(({"host": x}, 200) for x in ("localhost:1", "[::1]:1", "[::1]", "api.example")),
        *(({"host": x}, 403) for x in ("other.example", "localhost.other.example:1", "")),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"sec_fetch_site": "same-origin", "origin": "https://proxy.example"}, 200),
    ],
    ids=str,
)
def test_other_sites_are_kept_out(server, headers, status):
    assert server.call("/predict", '{"texts": []}', **headers)[0] == status


def test_the_other_routes(server):
    assert server.call("/metrics", host="other.example")[0] == 403
    assert [server.call(x)[0] for x in ("/", "/predict", "/nothing")] == [307, 405, 404]
    document = server.call("/openapi.json")[1]
    schemas = json.loads(document)["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', document)) == set(schemas)
    assert schemas["PredictRequest"]["properties"]["texts"]["maxItems"] == 20


def test_the_docs_page_sends_a_request_and_loads_nothing_from_elsewhere(server):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        page, urls = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{server.url}/docs")
        page.get_by_label("Request body").fill('{"texts": ["soup and bread"]}')
        page.get_by_text("Send").first.click()
        expect(page.get_by_role("status").first).to_contain_text('"food"', timeout=60_000)
    assert urls == [f"{server.url}/docs", f"{server.url}/predict"]


def test_waiting_requests_are_batched_and_sigterm_lets_them_finish(tmp_path):
    file = FastTextModel().save(tmp_path / "model.bin")
    with serving(tmp_path, file, "--transform=check.py:check") as server:
        family = family_of(server.process)

        def send(text):
            body = json.dumps({"texts": [text]}).encode()
            return server.send(b"content-length: %d" % len(body), body)

        def hold_behind(*texts):
            for name in ("held", "go"):
                (tmp_path / name).unlink(missing_ok=True)
            first = send("hold")
            wait_until((tmp_path / "held").exists)
            waiting = [first, *map(send, texts)]
            assert server.call("/health")[0] == 200  # and so those have been read
            return waiting

        waiting = hold_behind(*"abcdefgh")
        (tmp_path / "go").touch()
        assert list(map(status_of, waiting)) == [200] * 9
        assert [server.metric(f"batch_texts_{x}") for x in ("count", "sum")] == [2, 9]

        waiting = hold_behind("a", "fail", "b")
        server.process.terminate()
        wait_until(lambda: not listening_addresses(family))
        (tmp_path / "go").touch()
        assert list(map(status_of, waiting)) == [200, 200, 500, 200]
        assert server.process.wait() == 0 and all(map(is_gone, family))
        assert "ValueError, at:" in server.log.read_text()


def test_workers_share_metrics_reload_under_load_and_are_replaced(tmp_path):
    file = FastTextModel(labels=["__label__old"]).save(tmp_path / "model.bin")
    with serving(tmp_path, file, "--workers=2") as server, ThreadPoolExecutor(4) as clients:
        seen = Counter()

        def under_load(result):
            seen.update(x[0]["label"] for x in clients.map(server.predict, "abcdefgh"))
            return server.metric("model_reloads_total", result=result) >= 2

        file.write_bytes(file.read_bytes()[:-9])
        wait_until(lambda: under_load("failed"))
        assert set(seen) == {"old"} and "cut off or damaged" in server.log.read_text()
        FastTextModel(labels=["__label__new"]).save(file)
        wait_until(lambda: under_load("ok"))

        for worker in family_of(server.process)[1:]:
            worker.kill()
            wait_until(lambda worker=worker: is_gone(worker))
        assert server.predict("a")[0]["label"] == "new"
        assert server.metric("requests_total", status="200") == seen.total() + 1
        wait_until(lambda: len(family_of(server.process)) == 3)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == 0 and "Traceback" not in server.log.read_text()


def test_a_server_that_cannot_start_says_why(server, model, cli, tmp_path, monkeypatch):
    assert "is in use" in cli("serve", model, "--port", server.port).err
    Path(tmp_path / "a.bin").write_bytes(b"not a model")
    for words, status, problem in [
        ([tmp_path / "none"], 1, "does not exist"),
        ([tmp_path / "a.bin", "--workers=2"], 1, "a.bin"),
        ([model, "--threshold=2"], 2, "--threshold must be"),
    ]:
        done = run_command("serve", *words, "--port=0")
        assert (done.returncode, done.stderr.count("\n")) == (status, 1) and problem in done.stderr

    monkeypatch.setitem(sys.modules, "uvicorn", None)
    for name in ("supervisor", "worker"):
        monkeypatch.delitem(sys.modules, f"gramshard.serving.{name}")
        monkeypatch.delattr(f"gramshard.serving.{name}")
    assert "pip install '.[serve]'" in cli("serve", model).err
