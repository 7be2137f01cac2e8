"""Who may call: the holder of a key with the right or, where there are no keys, any program on this machine.

A proxy on this machine is such a program, so a gateway behind one needs keys.
"""

import hashlib
import ipaddress
import os
from functools import lru_cache
from typing import Literal
from urllib.parse import urlsplit

from shadowserve.services.gateway.replies import Headers, RequestError

Right = Literal["predict", "label", "read"]

_RIGHTS: tuple[Right, ...] = ("predict", "label", "read")
_FORWARDING = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-server x-real-ip "
    b"x-client-ip true-client-ip cf-connecting-ip x-envoy-external-address".split()
)
_NOT_LOCAL = (
    "The gateway has no keys, and this call appears to come from another machine, a proxy or another site's page. "
    "To serve such callers, set SHADOWSERVE_PREDICT_KEYS, SHADOWSERVE_LABEL_KEYS and SHADOWSERVE_READ_KEYS."
)


@lru_cache(256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(256)
def _names_this_machine(authority: bytes) -> bool:
    try:
        return b"@" not in authority and is_loopback(urlsplit(f"//{authority.decode().strip()}").hostname or "")
    except ValueError:
        return False


def looks_local(headers: Headers, peer: str) -> bool:
    """Whether a request came from this machine, with no sign of a proxy or of a web page of another site.

    A proxy or tunnel on this machine that adds no forwarding header, such as nginx with a plain `proxy_pass`,
    leaves no sign. Whoever can reach it passes.
    """
    host = headers.get(b"host", b"localhost")
    origin = headers.get(b"origin")
    is_foreign = origin is not None and origin.partition(b"://")[2] != host
    return not is_foreign and is_loopback(peer) and _names_this_machine(host) and _FORWARDING.isdisjoint(headers)


def configured_keys() -> dict[bytes, set[Right]]:
    """By their digests, so that looking one up takes no time that depends on a key."""
    keys: dict[bytes, set[Right]] = {}
    for right in _RIGHTS:
        for key in os.environ.get(f"SHADOWSERVE_{right.upper()}_KEYS", "").replace(",", " ").split():
            keys.setdefault(hashlib.sha256(key.encode()).digest(), set()).add(right)
    return keys


class Access:
    def __init__(self) -> None:
        self._keys = configured_keys()
        self.has_keys = bool(self._keys)

    def check(self, rights: tuple[Right, ...], headers: Headers, peer: str) -> None:
        """Raises RequestError unless the caller has one of the rights."""
        if not self._keys:
            if not looks_local(headers, peer):
                raise RequestError(403, _NOT_LOCAL)
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        held = self._keys.get(hashlib.sha256(key.strip()).digest()) if scheme.lower() == b"bearer" else None
        if held is None:
            raise RequestError(401, "Send a valid key in the header Authorization: Bearer <key>.")
        if held.isdisjoint(rights):
            raise RequestError(403, f"This key does not have the right to {rights[0]}.")
