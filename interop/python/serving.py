"""Puts an agent behind uvicorn with mutual TLS."""

import socket
import ssl
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette

from lines import report


async def serve(application: Callable[[str], Starlette], certificate: str, key: str, ca: str) -> None:
    """Gives `application` its base URL, and reports the loopback `address` that it listens on."""
    listener = socket.create_server(("127.0.0.1", 0))
    address = "{}:{}".format(*listener.getsockname())
    config = uvicorn.Config(
        application(f"https://{address}"),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_ca_certs=ca,
        ssl_cert_reqs=ssl.CERT_REQUIRED,
        log_level="warning",
    )
    config.load()
    # The socket already listens, so an early connection waits in its backlog.
    report(address=address)
    await uvicorn.Server(config).serve([listener])
