"""Usage: http_client.py MODE URL TOKEN, or MODE URL ISSUER CLIENT_ID. The official MCP client, over HTTP.

With an issuer it signs in by itself. It reports the page that it would open, and the test is the browser.
It answers each question with the next of a command's `answers`.
"""

import asyncio
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.context import ClientRequestContext
from mcp.client.oauth import BrowserAuth, RegisteredClient, ServerSettings
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitRequestParams, ElicitResult

from lines import commands, report

answers: list[str] = []
questions: list[str] = []
notes: list[str] = []


async def open_url(url: str) -> None:
    report(sign_in=url)


async def answer(context: ClientRequestContext, params: ElicitRequestParams) -> ElicitResult:
    questions.append(params.message)
    return ElicitResult(action="accept", content={"answer": answers.pop(0)})


async def note(progress: float, total: float | None, message: str | None) -> None:
    if message is not None:
        notes.append(message)


def http_client(url: str, credentials: list[str]) -> httpx2.AsyncClient:
    if len(credentials) == 1:
        return httpx2.AsyncClient(headers={"Authorization": f"Bearer {credentials[0]}"}, timeout=60)
    settings = ServerSettings(client=RegisteredClient(issuer=credentials[0], client_id=credentials[1]))
    auth = BrowserAuth("test", server_settings={url: settings}, open_url=open_url)
    return httpx2.AsyncClient(auth=auth, timeout=60)


async def main() -> None:
    mode, url, *credentials = sys.argv[1:]
    transport = streamable_http_client(url, http_client=http_client(url, credentials))
    async with Client(
        transport, mode="legacy" if mode == "legacy" else "auto", elicitation_callback=answer
    ) as client:
        tools = (await client.list_tools()).tools
        report(version=client.protocol_version, tools=sorted(tool.name for tool in tools))
        for command in commands():
            answers[:], questions[:], notes[:] = command.get("answers", []), [], []
            try:
                result = await client.call_tool(command["name"], command["arguments"], progress_callback=note)
            except MCPError as error:
                report(refused=str(error))
            else:
                report(**result.model_dump(mode="json", by_alias=True), questions=questions, notes=notes)


asyncio.run(main())
