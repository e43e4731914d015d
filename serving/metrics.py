"""Prometheus metrics. Each worker writes its own to a shared folder, and any can report the sum."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_REQUESTS = Counter("gramshard_requests", "Answered requests to /predict.", ["status"])
_SECONDS = Histogram(
    "gramshard_request_duration_seconds",
    "The time from a request's headers to its answer.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)
BATCH_TEXTS = Histogram(
    "gramshard_batch_texts",
    "The texts in each batch that the model predicted.",
    buckets=[2**n for n in range(11)],
)
_RELOADS = Counter("gramshard_model_reloads", "Attempts to load a changed model.", ["result"])
RELOADED, RELOAD_FAILED = _RELOADS.labels("ok"), _RELOADS.labels("failed")


def count_request(status: int, seconds: float) -> None:
    _requests_with(status).inc()
    _SECONDS.observe(seconds)


@cache  # looking a label up costs more than counting
def _requests_with(status: int) -> Counter:
    return _REQUESTS.labels(status)


def report() -> bytes:
    """Return the metrics of all workers, past and present, in Prometheus's text format."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
