"""Who may spend the owner's money, and how much they may send."""

from __future__ import annotations

import hmac
import json
from ipaddress import ip_address
from typing import Any

from starlette.requests import Request

from beam_ray.serve.errors import ApiError
from beam_ray.serve.settings import KEY_VARIABLE


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_caller(request: Request, key: str | None) -> None:
    """With a key, whoever has it. Without one, programs on this machine, whatever address Serve was told to bind."""
    if key:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        offers = offered if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", "")
        if not any(hmac.compare_digest(offer.strip().encode("latin-1"), key.encode()) for offer in offers):
            message = "The API key is missing or wrong. Send Authorization: Bearer KEY, or x-api-key: KEY."
            raise ApiError(401, "invalid_api_key", message)
        return
    host = request.headers.get("host", "")
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    # A web page is on this machine too. It shows itself by an Origin, or by a Host that it has pointed at 127.0.0.1.
    if "origin" in request.headers or not (request.client and is_loopback(request.client.host) and is_loopback(name)):
        raise ApiError(
            403,
            "api_key_required",
            "This server has no API key, so it answers only programs on its own machine that call it at 127.0.0.1 or "
            f"localhost, and no web page. For any other, start it with {KEY_VARIABLE} set.",
        )


async def read_object(request: Request, limit: int) -> dict[str, Any]:
    # A browser sends this type to another site only after asking it, and we never say yes.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "unsupported_media_type", "Send JSON, with the header Content-Type: application/json.")
    too_large = ApiError(413, "request_too_large", f"The request's body is over the limit of {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"The request's body is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise ApiError(400, "invalid_json", "The request's body must be a JSON object.")
    return document
