"""A worker process: it loads the model, and answers on the socket that all workers share."""

import gc
import logging
import socket
import threading
from multiprocessing.connection import Connection

import uvicorn

from gramshard.inference.imports import without_needless_imports
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.keywords import IN_SHELL
from gramshard.serving.protocol import CoalescingProtocol
from gramshard.serving.settings import SHUTDOWN_SECONDS, ServeSettings


def run_worker(descriptors: str) -> None:
    """Read the settings from the supervisor, send it None or the error of loading, and serve."""
    pipe, listening = map(int, descriptors.split())
    supervisor, listener = Connection(pipe), socket.socket(fileno=listening)
    settings: ServeSettings = supervisor.recv()
    logging.basicConfig(format="%(asctime)s worker %(process)d: %(message)s")
    logging.getLogger("gramshard.serving").setLevel(logging.INFO)
    try:
        server = _prepare(settings, listener.getsockname()[0])
    except (GramshardError, OSError, ModuleNotFoundError) as error:
        supervisor.send(error)
        return
    gc.freeze()  # or else each full collection would stall all requests, to scan the imports
    supervisor.send(None)
    server.run([listener])


def _prepare(settings: ServeSettings, address: str) -> uvicorn.Server:
    IN_SHELL.set(True)
    has_user_code = bool(settings.code or settings.transform)
    with without_needless_imports(has_user_code, settings.model, settings.device):
        from gramshard.serving.app import App
        from gramshard.serving.live_model import LiveModel

        model = LiveModel(settings)
    threading.Thread(target=model.watch, daemon=True).start()
    config = uvicorn.Config(
        App(settings, model, address),
        http=CoalescingProtocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a client may put a text in the URL
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's usual 60, so that it closes first
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)
