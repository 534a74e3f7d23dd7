"""Usage: server.py stdio|http. A server on the official MCP SDK, which keeps a list of what it has done."""

import asyncio
import os
import sys

from mcp.server import MCPServer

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


if sys.argv[1] == "http":
    asyncio.run(serve(lambda _: server.streamable_http_app()))
else:
    server.run()
