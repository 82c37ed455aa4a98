"""A private connection between two processes of a cluster. It carries numbered messages, and knows nothing of Ray.

One side listens, for one guest, and sends it an invitation by some trusted way. Neither hears a message until the other
has given its password from that invitation.
"""

from __future__ import annotations

import asyncio
import os
import re
import secrets
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from beam_ray.core.errors import EndpointError

PORTS_VARIABLE = "BEAM_RAY_PORTS"
PASSWORD_BYTES = 32
PATIENCE = 120.0  # seconds for the other side to turn up: its loop may be busy
HEADER = struct.Struct("!QQ")  # a message's number and its length

Hear = Callable[["Line", int, bytes], None]


class Invitation(NamedTuple):
    host: str
    port: int
    guests_password: bytes
    hosts_password: bytes


class Line(asyncio.Protocol):
    def __init__(self, password: bytes, hear: Hear, admitted: asyncio.Future[Line]) -> None:
        """`password` is what the other side must say first. The first line to hear it becomes `admitted`."""
        self._password, self._hear, self._admitted = password, hear, admitted
        self._loop = asyncio.get_running_loop()
        self._incoming = bytearray()
        self._outgoing: list[bytes] = []
        self.ended: asyncio.Future[None] = self._loop.create_future()

    def say(self, *parts: bytes) -> None:
        """What is said in one tick of the loop leaves in one write."""
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing += parts

    def send(self, number: int, body: bytes) -> None:
        self.say(HEADER.pack(number, len(body)), body)

    def close(self) -> None:
        self._flush()
        self._transport.close()
        self.connection_lost(None)  # now: a side that has vanished would never take what is left to write

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def data_received(self, data: bytes) -> None:
        incoming = self._incoming
        incoming += data
        if self._password and not self._admit():
            return
        while len(incoming) >= HEADER.size:
            number, length = HEADER.unpack_from(incoming)
            if len(incoming) < (end := HEADER.size + length):
                break
            body = bytes(incoming[HEADER.size : end])
            del incoming[:end]
            self._hear(self, number, body)

    def _admit(self) -> bool:
        if len(self._incoming) < PASSWORD_BYTES:
            return False
        if self._admitted.done() or not secrets.compare_digest(self._incoming[:PASSWORD_BYTES], self._password):
            self._transport.abort()
            return False
        del self._incoming[:PASSWORD_BYTES]
        self._password = b""
        self._admitted.set_result(self)
        return True

    def _flush(self) -> None:
        parts, self._outgoing = self._outgoing, []
        if parts and not self._transport.is_closing():
            self._transport.write(b"".join(parts))


async def invite(host: str, hear: Hear) -> tuple[Invitation, asyncio.Task[None]]:
    """Listen until the guest comes. The task ends when the guest has left, or has not come in time."""
    loop, tls = asyncio.get_running_loop(), _tls(ssl.PROTOCOL_TLS_SERVER)
    door, admitted = _listening_socket(host), loop.create_future()
    invitation = Invitation(host, door.getsockname()[1], *(secrets.token_bytes(PASSWORD_BYTES) for _ in range(2)))
    server = await loop.create_server(lambda: Line(invitation.guests_password, hear, admitted), sock=door, **tls)

    async def visit() -> None:
        try:
            line = await asyncio.wait_for(admitted, PATIENCE)
        except TimeoutError:
            return
        finally:
            server.close()
        line.say(invitation.hosts_password)
        await line.ended

    return invitation, asyncio.create_task(visit())


async def dial(invitation: Invitation, hear: Hear, abandoned: asyncio.Future[None]) -> Line:
    """Raises OSError if the host is not there. The line is closed once it is `abandoned`."""
    loop, tls = asyncio.get_running_loop(), _tls(ssl.PROTOCOL_TLS_CLIENT)
    admitted = loop.create_future()
    transport, line = await loop.create_connection(
        lambda: Line(invitation.hosts_password, hear, admitted), invitation.host, invitation.port, **tls
    )
    abandoned.add_done_callback(lambda _: line.close())
    _keep_alive(transport.get_extra_info("socket"))
    line.say(invitation.guests_password)
    await asyncio.wait([admitted, line.ended], return_when=asyncio.FIRST_COMPLETED)
    if not admitted.done():
        raise ConnectionError("what answers there is not the host that sent the invitation")
    return line


def _listening_socket(host: str) -> socket.socket:
    allowed = os.environ.get(PORTS_VARIABLE, "").strip() or "0-0"  # 0 is any free port
    if not (ends := re.fullmatch(r"(\d+) *- *(\d+)", allowed)) or not int(ends[1]) <= int(ends[2]) <= 65535:
        raise EndpointError(f"{PORTS_VARIABLE}: {allowed!r} is not a range of ports, such as 20000-20199.")
    for port in range(int(ends[1]), int(ends[2]) + 1):
        with suppress(OSError):
            return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    raise EndpointError(f"an actor finds no free port on {host}. If {PORTS_VARIABLE} is set, give it a wider range.")


def _tls(side: ssl._SSLMethod) -> dict[str, Any]:
    """Where Ray's own traffic is encrypted so is this, with the same certificates on both sides."""
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        return {}
    context = ssl.SSLContext(side)
    context.load_cert_chain(os.environ["RAY_TLS_SERVER_CERT"], os.environ["RAY_TLS_SERVER_KEY"])
    context.load_verify_locations(os.environ["RAY_TLS_CA_CERT"])
    context.verify_mode = ssl.CERT_REQUIRED
    return {"ssl": context, "ssl_handshake_timeout": PATIENCE}


def _keep_alive(connection: socket.socket) -> None:
    """Cloud networks forget a connection that has been silent for some minutes."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
