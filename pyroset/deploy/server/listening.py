"""Running an app on a port, until a signal lets it finish what is in flight."""

import asyncio
import ipaddress
import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pyroset.base.errors import PyrosetError
from pyroset.deploy.server.limits import SECONDS_TO_LINGER


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any that is free."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise PyrosetError(f"cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def lingering(app: ASGIApp) -> ASGIApp:
    """An answer that comes before the body's end is sent at once, and the rest is dropped before the connection closes.

    To close a socket with unread bytes resets it, and a client that is still sending would never see its answer.
    """

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        is_unread, is_early = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > 0, False

        async def noting_end() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = message.get("more_body", False)
            return message

        async def holding_open(message: Message) -> None:
            nonlocal is_early
            if message["type"] == "http.response.start" and (is_early := is_unread):
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            await send({**message, "more_body": True} if is_early else message)

        try:
            await app(scope, noting_end, holding_open)
        finally:
            if is_early:
                with suppress(TimeoutError):
                    async with asyncio.timeout(SECONDS_TO_LINGER):
                        while is_unread:
                            await noting_end()
                await send({"type": "http.response.body"})

    return respond


def run(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(lingering(app), lifespan="off", ws="none", log_level="warning", access_log=False)
    server = uvicorn.Server(config)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, server.handle_exit)
    with listener, suppress(KeyboardInterrupt):  # uvicorn raises the signal again, once it has finished
        server.run([listener])
