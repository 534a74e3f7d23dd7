"""Usage: a2a_client.py URL BINDING CERTIFICATE KEY CA. Calls an agent through the official SDK.

A command is an A2A `method` and its `params`. The answer is `results`, which holds what the SDK parsed (one
item, or a stream's events), or `error`.
"""

import asyncio
import ssl
import sys
from typing import Any

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, SendMessageRequest
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

from lines import commands, report


async def call(http: httpx.AsyncClient, url: str, binding: str, command: dict[str, Any]) -> list[Message]:
    method, params = command["method"], command["params"]
    card = await A2ACardResolver(http, url).get_agent_card()
    config = ClientConfig(
        httpx_client=http, streaming=method == "SendStreamingMessage", supported_protocol_bindings=[binding]
    )
    client = ClientFactory(config).create(card)
    match method:
        case "GetAgentCard":
            return [card]
        case "SendMessage" | "SendStreamingMessage":
            return [event async for event in client.send_message(ParseDict(params, SendMessageRequest()))]
        case "GetTask":
            return [await client.get_task(ParseDict(params, GetTaskRequest()))]
        case "ListTasks":
            return [await client.list_tasks(ParseDict(params, ListTasksRequest()))]
        case "CancelTask":
            return [await client.cancel_task(ParseDict(params, CancelTaskRequest()))]
        case _:
            raise ValueError(f"unknown method {method}")


def describe(error: A2AError) -> dict[str, object]:
    description: dict[str, object] = {"type": type(error).__name__, "message": str(error)}
    if isinstance(error.__cause__, httpx.HTTPStatusError):
        response = error.__cause__.response
        description |= {"status": response.status_code, "body": response.json()}
    return description


async def main(url: str, binding: str, certificate: str, key: str, ca: str) -> None:
    tls = ssl.create_default_context(cafile=ca)
    # An SVID names no host. The chain is still verified.
    tls.check_hostname = False
    tls.load_cert_chain(certificate, key)
    async with httpx.AsyncClient(verify=tls, trust_env=False, timeout=60) as http:
        for command in commands():
            try:
                report(results=[MessageToDict(result) for result in await call(http, url, binding, command)])
            except A2AError as error:
                report(error=describe(error))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
