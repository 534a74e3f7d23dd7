"""Usage: server.py stdio|http|http-2026. A server on the official MCP SDK, which lists what it has done."""

import asyncio
import os
import sys

from mcp.server import MCPServer
from mcp.types import EmbeddedResource, TextResourceContents
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from serving import serve

server = MCPServer("notes", log_level="ERROR")
done: list[str] = []


@server.tool()
def write(page: str, text: str) -> str:
    """Writes on a page."""
    done.append(f"write {page} {text}")
    return "written"


@server.tool()
def burn() -> str:
    """Burns every page."""
    done.append("burn")
    return "burnt"


@server.tool()
def fail() -> str:
    """Fails."""
    raise ValueError


@server.tool()
def history() -> dict[str, list[str]]:
    """Says what was done, and which keys it has."""
    keys = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("_KEY")]
    return {"done": done, "keys": keys}


@server.tool(structured_output=False)
def read() -> EmbeddedResource:
    """Gives a page as an embedded resource."""
    return EmbeddedResource(resource=TextResourceContents(uri="notes://diary", text="Dear diary"))


def only_2026(inner: ASGIApp) -> ASGIApp:
    """Sends every request to the SDK's handler for 2026-07-28, which refuses the older handshake."""

    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            MutableHeaders(scope=scope)["mcp-protocol-version"] = "2026-07-28"
        await inner(scope, receive, send)

    return outer


def application(_: str) -> Starlette:
    app = server.streamable_http_app()
    if sys.argv[1] == "http-2026":
        app.add_middleware(only_2026)
    return app


if sys.argv[1] == "stdio":
    server.run()
else:
    asyncio.run(serve(application))
