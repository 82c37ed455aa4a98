"""The connection between actors, over real sockets on loopback."""

import asyncio
import socket
import ssl
from contextlib import closing

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from beam_ray.actors.line import HEADER, PASSWORD_BYTES, PORTS_VARIABLE, dial, invite
from beam_ray.core.errors import EndpointError

HOST = "127.0.0.1"


def echo(line, number, body):
    line.send(number, body)


async def converse(invitation, bodies):
    heard = asyncio.Queue()
    never = asyncio.get_running_loop().create_future()
    with closing(await dial(invitation, lambda _, *message: heard.put_nowait(message), never)) as line:
        for message in enumerate(bodies):
            line.send(*message)
        return [await heard.get() for _ in bodies]


@given(
    st.lists(st.binary(max_size=40) | st.integers(1, 300).map(lambda size: bytes(range(250)) * 10 * size), max_size=6)
)
def test_messages_arrive_whole_and_in_order_and_the_visit_ends_with_the_line(bodies):
    async def talk():
        invitation, visit = await invite(HOST, echo)
        assert await converse(invitation, bodies) == list(enumerate(bodies))
        await asyncio.wait_for(visit, 5)

    asyncio.run(talk())


def test_a_message_that_arrives_a_byte_at_a_time_is_heard_once():
    async def talk():
        invitation, _ = await invite(HOST, echo)
        reader, writer = await asyncio.open_connection(HOST, invitation.port)
        with closing(writer):
            for byte in invitation.guests_password + (message := HEADER.pack(7, 2) + b"hi"):
                writer.write(bytes([byte]))
                await asyncio.sleep(0.001)
            assert await reader.readexactly(PASSWORD_BYTES + len(message)) == invitation.hosts_password + message

    asyncio.run(talk())


def test_without_the_password_nothing_is_heard_or_told_and_the_guest_still_gets_in():
    heard = []

    async def talk():
        invitation, _ = await invite(HOST, lambda *message: (heard.append(message[2]), echo(*message)))
        reader, writer = await asyncio.open_connection(HOST, invitation.port)
        with closing(writer):
            writer.write(bytes(PASSWORD_BYTES) + HEADER.pack(0, 5) + b"wrong")
            assert await reader.read() == b""
        await converse(invitation, [b"right"])

    asyncio.run(talk())
    assert heard == [b"right"]


def test_a_host_without_its_password_is_not_believed():
    async def talk():
        invitation, _ = await invite(HOST, echo)
        await converse(invitation._replace(hosts_password=bytes(PASSWORD_BYTES)), [b"hi"])

    with pytest.raises(ConnectionError, match="not the host"):
        asyncio.run(talk())


def test_a_port_of_the_named_range_is_held_only_until_the_guest_has_come(monkeypatch):
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv(PORTS_VARIABLE, f"{port}-{port}")

    async def talk():
        first, _ = await invite(HOST, echo)
        with pytest.raises(EndpointError, match="wider range"):
            await invite(HOST, echo)
        with closing(await dial(first, echo, asyncio.get_running_loop().create_future())):
            second, _ = await invite(HOST, echo)
            assert (first.port, second.port, await converse(second, [b"hi"])) == (port, port, [(0, b"hi")])

    asyncio.run(talk())


@pytest.mark.parametrize("ports", ["many", "20000", "30-20", "1-70000"])
def test_a_bad_range_is_named(monkeypatch, ports):
    monkeypatch.setenv(PORTS_VARIABLE, ports)
    with pytest.raises(EndpointError, match=f"{PORTS_VARIABLE}: '{ports}' is not a range"):
        asyncio.run(invite(HOST, echo))


def test_under_rays_tls_both_sides_must_show_a_certificate_of_the_cluster(monkeypatch, tmp_path):
    def certify(authority):
        certificate = authority.issue_cert(HOST)
        files = {"SERVER_CERT": certificate.cert_chain_pems[0], "SERVER_KEY": certificate.private_key_pem}
        for name, pem in (files | {"CA_CERT": ours.cert_pem}).items():
            pem.write_to_path(tmp_path / name)
            monkeypatch.setenv(f"RAY_TLS_{name}", str(tmp_path / name))

    async def talk(hosts_authority, guests_authority):
        certify(hosts_authority)
        invitation, _ = await invite(HOST, echo)
        certify(guests_authority)
        return await converse(invitation, [b"hi"])

    ours, other = trustme.CA(), trustme.CA()
    monkeypatch.setenv("RAY_USE_TLS", "1")
    assert asyncio.run(talk(ours, ours)) == [(0, b"hi")]
    with pytest.raises(ssl.SSLCertVerificationError):
        asyncio.run(talk(other, ours))
    with pytest.raises(ConnectionError):
        asyncio.run(talk(ours, other))
