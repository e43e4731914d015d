"""Keeping other sites in the user's browser away from the server.

A page from anywhere can post to loopback. By pointing its own name at 127.0.0.1, which is called
DNS rebinding, it could read the answers too.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address

from starlette.exceptions import HTTPException

from gramshard.serving.settings import ServeSettings

Headers = Mapping[bytes, bytes]


class HostCheck:
    """Refuses a request for a name that is not ours, on loopback or if names were given."""

    def __init__(self, settings: ServeSettings, address: str) -> None:
        self._is_on = ip_address(address).is_loopback or bool(settings.allowed_hosts)
        names = ("localhost", settings.host, *settings.allowed_hosts)
        self._names = frozenset(map(_name_of, names))

    def __call__(self, headers: Headers) -> None:
        if self._is_on and not _is_allowed(headers.get(b"host", b"localhost"), self._names):
            raise HTTPException(
                403, "The Host header is not this server's. Name it with --allowed-host."
            )


def check_origin(headers: Headers) -> None:
    """Refuse a request that a browser made for another site. Other clients send neither header."""
    if site := headers.get(b"sec-fetch-site"):
        is_own = site in (b"same-origin", b"none")
    else:
        origin = headers.get(b"origin")
        is_own = origin is None or origin.partition(b"://")[2] == headers.get(b"host")
    if not is_own:
        raise HTTPException(403, "A page of another site cannot call this server.")


@lru_cache(maxsize=64)
def _is_allowed(host: bytes, names: frozenset[str]) -> bool:
    name = _name_of(host.decode("latin-1"))
    try:
        ip_address(name)  # an address cannot be rebound
    except ValueError:
        return name in names
    return True


def _name_of(host: str) -> str:
    return re.sub(r":\d*$", "", host).strip("[]").lower()
