"""Server-sent events on their way to a client."""

from __future__ import annotations

import re
from collections.abc import AsyncIterable, AsyncIterator, Callable

from beam_ray.models.wire import decode

_USAGE = re.compile(rb'"usage"\s*:\s*\{')


async def whole_lines(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """The same bytes, as soon as they end a line. No client can use less."""
    held = bytearray()
    async for piece in pieces:
        if end := max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1:
            yield bytes(held) + piece[:end]
            held.clear()
        held += piece[end:]
    if held:
        yield bytes(held)


def without_usage() -> Callable[[bytes], bytes]:
    """A filter of whole lines that drops a chat's usage chunk, on which a client that reads `choices[0]` fails."""
    dropping = False  # the event's blank line may come in the next piece

    def shown(piece: bytes) -> bytes:
        nonlocal dropping
        if not (dropping or _USAGE.search(piece)):
            return piece
        kept = []
        for line in piece.splitlines(keepends=True):
            is_usage = any(c.get("usage") and not (c.get("choices") or c.get("error")) for c in decode(line))
            if not (dropping := is_usage or (dropping and line.isspace())):
                kept.append(line)
        return b"".join(kept)

    return shown
