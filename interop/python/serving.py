"""Puts an agent behind uvicorn: with mutual TLS, or in plain HTTP for a sidecar."""

import socket
import ssl
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette

from lines import report


async def serve(application: Callable[[str], Starlette], *pem_files: str) -> None:
    """Gives `application` its base URL, and reports the loopback `address` that it listens on."""
    certificate, key, ca = pem_files or (None, None, None)
    listener = socket.create_server(("127.0.0.1", 0))
    address = "{}:{}".format(*listener.getsockname())
    config = uvicorn.Config(
        application(f"https://{address}" if pem_files else f"http://{address}"),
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
