"""Dynamic batching: the requests that arrive while the model is busy make up its next batch.

No request waits for others to come, so batching adds no delay to a lone one.
"""

import asyncio
import logging
import traceback
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import orjson
from starlette.exceptions import HTTPException

from gramshard.inference.classifier import BaseClassifier
from gramshard.runtime.errors import UsageError, UserCodeError
from gramshard.serving import metrics
from gramshard.serving.live_model import LiveModel
from gramshard.serving.requests import PredictRequest

Answer = bytes | HTTPException

_BATCH_TEXTS, _BATCH_BYTES = 256, 2**20  # a batch takes no more requests once it has either
_INLINE_BYTES = 2**15  # this takes a quick model milliseconds, and the thread would add a tenth
MAX_WAITING_BYTES = 2**26
_QUIET_TURNS = 3  # the event loop takes two from a request's arrival to `submit`
_as_json = partial(orjson.dumps, default=vars, option=orjson.OPT_PASSTHROUGH_DATACLASS)
_logger = logging.getLogger(__name__)


class Batcher:
    """Predicts a batch at a time. A slow one runs on a thread, so that other calls go on."""

    def __init__(self, model: LiveModel) -> None:
        self._model, self._thread = model, ThreadPoolExecutor(1, "gramshard-predict")
        self._waiting: deque[tuple[PredictRequest, asyncio.Future[Answer]]] = deque()
        self._waiting_bytes = 0
        self._task: asyncio.Task[None] | None = None

    def submit(self, request: PredictRequest) -> asyncio.Future[Answer]:
        """Queue a request, or raise `HTTPException` if too much is waiting already."""
        if self._waiting_bytes > MAX_WAITING_BYTES:
            raise HTTPException(503, "The server is overloaded. Try again.", {"retry-after": "1"})
        future: asyncio.Future[Answer] = asyncio.Future()
        self._waiting.append((request, future))
        self._waiting_bytes += request.size
        self._task = self._task or asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while await self._gather():
            requests, futures = zip(*self._next_batch(), strict=True)
            for future, answer in zip(futures, await self._answer(requests), strict=True):
                if not future.cancelled():
                    future.set_result(answer)
        self._task = None

    async def _answer(self, requests: Sequence[PredictRequest]) -> list[Answer]:
        model = self._model.current
        if model.is_quick and sum(request.size for request in requests) <= _INLINE_BYTES:
            return answer_all(model.classifier, requests)
        work = self._thread.submit(answer_all, model.classifier, requests)
        return await asyncio.wrap_future(work)

    async def _gather(self) -> bool:
        """Let the event loop read what has arrived, and return whether anything is waiting.

        A batch has a fixed cost of several short texts, so each should be as full as it can be.
        """
        seen = -1
        while seen < len(self._waiting) < _BATCH_TEXTS:
            seen = len(self._waiting)
            for _ in range(_QUIET_TURNS):
                await asyncio.sleep(0)
        return bool(self._waiting)

    def _next_batch(self) -> list[tuple[PredictRequest, asyncio.Future[Answer]]]:
        batch, texts, size = [], 0, 0
        while self._waiting and texts < _BATCH_TEXTS and size < _BATCH_BYTES:
            batch.append(entry := self._waiting.popleft())
            texts, size = texts + len(entry[0].texts), size + entry[0].size
        self._waiting_bytes -= size
        return batch


def answer_all(classifier: BaseClassifier, requests: Sequence[PredictRequest]) -> list[Answer]:
    """Return each request's JSON or its error. Those with equal options are predicted together."""
    groups = defaultdict(list)
    for at, request in enumerate(requests):
        groups[request.top_k, request.threshold, *map(type, request.texts[:1])].append(at)
    answers: dict[int, Answer] = {}
    for places in groups.values():
        alike = [requests[at] for at in places]
        answers.update(zip(places, _answer_alike(classifier, alike), strict=True))
    return [answers[at] for at in range(len(requests))]


def _answer_alike(classifier: BaseClassifier, requests: list[PredictRequest]) -> list[Answer]:
    """Predict the requests at once. If that fails, halve them until the ones at fault are alone."""
    try:
        return _predict(classifier, requests)
    except Exception as error:
        if len(requests) == 1:
            return [_failure(error)]
    half = len(requests) // 2
    return _answer_alike(classifier, requests[:half]) + _answer_alike(classifier, requests[half:])


def _predict(classifier: BaseClassifier, requests: list[PredictRequest]) -> list[Answer]:
    texts = [text for request in requests for text in request.texts]
    predictions = iter(classifier.predict(texts, requests[0].top_k, requests[0].threshold))
    if texts:
        metrics.BATCH_TEXTS.observe(len(texts))
    own = (list(islice(predictions, len(request.texts))) for request in requests)
    return [_as_json({"predictions": each}) for each in own]


def _failure(error: BaseException) -> HTTPException:
    """Log where the model failed. An exception's message is left out, since it may quote a text."""
    if isinstance(error, UsageError):  # a rule of the model's, such as that it takes pairs
        return HTTPException(422, str(error))
    if isinstance(error, UserCodeError) and not error.__cause__:  # a rule for transforms
        _logger.error("A prediction failed: %s", error)
    else:
        error = error.__cause__ or error
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        _logger.error("A prediction failed with %s, at:\n%s", type(error).__name__, frames)
    return HTTPException(500, "The model failed on this request. The server's log says where.")
