"""What a server is told when it starts, and the limits that it always has."""

from dataclasses import dataclass

MAX_BODY_BYTES = 2**20
MAX_TEXTS = 1_000
MAX_TOP_K = 1_000
BODY_TIMEOUT_SECONDS = 5  # of silence, within a request's body
SHUTDOWN_SECONDS = 25  # Kubernetes waits 30 before it kills


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    """The flags of `gramshard serve`, which docs/serving.md describes."""

    model: str
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    allowed_hosts: tuple[str, ...] = ()
    max_body_bytes: int = MAX_BODY_BYTES
    max_texts: int = MAX_TEXTS
    threshold: float | None = None
    code: str | None = None
    device: str = "auto"
    transform: str | None = None
