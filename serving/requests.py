"""Reading and checking the body of `POST /predict`. No error quotes any part of it."""

import asyncio
from contextlib import closing
from typing import Annotated, Any, NamedTuple, cast

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from gramshard.serving.settings import BODY_TIMEOUT_SECONDS, MAX_TOP_K, ServeSettings

_Row = str | Annotated[list[str], Field(fail_fast=True)]


class PredictRequest(NamedTuple):
    """A request that is within the limits."""

    texts: list[str | list[str]]
    top_k: int
    threshold: float | None
    size: int  # of its body, in bytes


class RequestReader:
    """Reads requests, and raises `HTTPException` for one that is malformed or too large."""

    def __init__(self, settings: ServeSettings) -> None:
        self._max_bytes = settings.max_body_bytes
        texts = Field(
            max_length=settings.max_texts,
            fail_fast=True,
            description=f"a list of at most {settings.max_texts:,} texts, each a string or, for a "
            "model of several text columns, a list with a string for each column",
        )
        top_k = Field(ge=1, le=MAX_TOP_K, description=f"a whole number from 1 to {MAX_TOP_K:,}")
        threshold = Field(ge=0, le=1, description="a number from 0 to 1")
        self._body = create_model(
            "PredictRequest",
            __config__=ConfigDict(strict=True, extra="forbid", cache_strings="keys"),
            texts=Annotated[list[_Row], texts],
            top_k=(Annotated[int, top_k], 1),
            threshold=(Annotated[float | None, threshold], settings.threshold),
        )
        self.schema: TypeAdapter[Any] = TypeAdapter(self._body)
        self._validate = self.schema.validator.validate_json

    async def read(self, declared_size: bytes, receive: Receive) -> PredictRequest:
        """Read a request. `declared_size` is its Content-Length, which is not trusted."""
        self._check_size(int(declared_size) if declared_size.isdigit() else 0)
        body, has_more = bytearray(), True
        while has_more:
            message = _arrived(receive) or await _awaited(receive)
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
            self._check_size(len(body))
        return self.parse(body)

    def parse(self, body: bytes | bytearray) -> PredictRequest:
        try:
            given = self._validate(body)
        except ValidationError as error:
            raise self._refusal(error) from None
        return PredictRequest(given.texts, given.top_k, given.threshold, len(body))

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(
                413, f"The body is over {self._max_bytes:,} bytes. Send fewer or shorter texts."
            )

    def _refusal(self, error: ValidationError) -> HTTPException:
        fault, fields = error.errors(include_input=False)[0], self._body.model_fields
        if fault["type"] == "json_invalid":  # its message has a position, and no content
            rule = "The body must be JSON in UTF-8, with no lone surrogate"
            return HTTPException(400, f"{rule}. {fault['msg']}.")
        if fault["loc"] and (name := fault["loc"][0]) in fields:
            status = 413 if fault["type"] == "too_long" else 422
            return HTTPException(status, f'"{name}" must be {fields[str(name)].description}.')
        rule = f"The body must be an object with no other keys than {', '.join(fields)}"
        return HTTPException(422, f'{rule}, such as {{"texts": ["a fine film"]}}.')


def _arrived(receive: Receive) -> Message | None:
    """Return the next piece of the body if it is here, as it mostly is. That saves a timer."""
    with closing(receive().__await__()) as call:
        try:
            next(call)
        except StopIteration as done:
            return cast(Message, done.value)
    return None


async def _awaited(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            return await receive()
    except TimeoutError:
        problem = "The body stopped before its end. Check its Content-Length."
        raise HTTPException(408, problem, {"connection": "close"}) from None
