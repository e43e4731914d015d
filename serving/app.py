"""The ASGI application: its routes, and what each answers."""

import secrets
import time
from importlib.resources import files
from typing import Any

from jinja2 import Template
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from gramshard.serving import metrics, openapi
from gramshard.serving.batcher import Batcher
from gramshard.serving.browsers import HostCheck, check_origin
from gramshard.serving.live_model import LiveModel
from gramshard.serving.requests import RequestReader
from gramshard.serving.settings import ServeSettings


class App:
    """Serves one model, on a socket that is bound to `address`."""

    def __init__(self, settings: ServeSettings, model: LiveModel, address: str) -> None:
        self._settings, self._model = settings, model
        self._reader, self._batcher = RequestReader(settings), Batcher(model)
        self._check_host = HostCheck(settings, address)
        routes = [
            Route("/", RedirectResponse("docs")),
            Route("/docs", self._docs),
            Route("/openapi.json", lambda _: JSONResponse(self._description())),
            Route("/health", self._health),
            Route("/metrics", lambda _: Response(metrics.report(), media_type=CONTENT_TYPE_LATEST)),
        ]
        handlers: Any = {HTTPException: lambda _, error: _error_response(error)}
        self._pages = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers = time.perf_counter(), dict(scope["headers"])
        # A prediction costs about as much as Starlette's layers do, so it does not go through them.
        is_prediction = scope["path"] == "/predict"
        try:
            self._check_host(headers)
            if not is_prediction:
                return await self._pages(scope, receive, send)
            response = await self._predict(scope["method"], headers, receive)
        except HTTPException as error:
            response = _error_response(error)
        if is_prediction:
            metrics.count_request(response.status_code, time.perf_counter() - started)
        return await response(scope, receive, send)

    async def _predict(
        self, method: str, headers: dict[bytes, bytes], receive: Receive
    ) -> Response:
        if method != "POST":
            raise HTTPException(405, 'Use POST, with {"texts": ["..."]}.', {"allow": "POST"})
        check_origin(headers)
        request = await self._reader.read(headers.get(b"content-length", b""), receive)
        answer = await self._batcher.submit(request)
        if isinstance(answer, HTTPException):
            return _error_response(answer)
        return Response(answer, media_type="application/json")

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok", "model_version": self._model.current.version})

    def _description(self) -> dict[str, Any]:
        return openapi.describe(self._settings, self._reader.schema, self._model.current.classifier)

    def _docs(self, _: Request) -> Response:
        source = files("gramshard.serving").joinpath("templates/docs.html").read_text("utf-8")
        nonce = secrets.token_hex(16)
        page = Template(source, autoescape=True).render(self._description(), nonce=nonce)
        policy = f"default-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; "
        return HTMLResponse(
            page, 200, {"content-security-policy": policy + "frame-ancestors 'none'"}
        )


def _error_response(error: HTTPException) -> Response:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
