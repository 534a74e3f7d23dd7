"""Usage: client.py URL BINDING [CERTIFICATE KEY CA]. Calls an agent through version 0.3 of the official SDK.

Commands and reports are those of `a2a_client.py`, in A2A 1.0's spelling, so that the same assertions apply.
"""

import asyncio
import sys
from typing import Any

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientEvent, ClientFactory
from a2a.client.errors import A2AClientJSONRPCError
from a2a.types import Message, TaskIdParams, TaskQueryParams
from pydantic import BaseModel

from lines import commands, report
from mtls import http_client

WRAPPERS = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}


async def call(http: httpx.AsyncClient, url: str, binding: str, command: dict[str, Any]) -> list[object]:
    method, params = command["method"], command["params"]
    config = ClientConfig(
        httpx_client=http,
        streaming=method == "SendStreamingMessage",
        polling=params.get("configuration", {}).get("returnImmediately", False),
        supported_transports=[binding],
    )
    client = ClientFactory(config).create(await A2ACardResolver(http, url).get_agent_card())
    match method:
        case "SendMessage" | "SendStreamingMessage":
            message = Message.model_validate(params["message"] | {"role": "user"})
            return [wrapped(event) async for event in client.send_message(message)]
        case "GetTask":
            return [respelled(await client.get_task(TaskQueryParams.model_validate(params)))]
        case "CancelTask":
            return [respelled(await client.cancel_task(TaskIdParams.model_validate(params)))]
        case _:
            raise ValueError(f"unknown method {method}")


def wrapped(event: ClientEvent | Message) -> dict[str, object]:
    item = event if isinstance(event, Message) else event[1] or event[0]
    return {WRAPPERS[item.kind]: respelled(item)}


def respelled(item: BaseModel) -> dict[str, Any]:
    members = item.model_dump(mode="json", by_alias=True, exclude_none=True)
    if status := members.get("status"):
        status["state"] = "TASK_STATE_" + status["state"].upper().replace("-", "_")
    return members


async def main(url: str, binding: str, *pem_files: str) -> None:
    async with http_client(*pem_files) as http:
        for command in commands():
            try:
                report(results=await call(http, url, binding, command))
            except A2AClientJSONRPCError as error:
                report(error={"code": error.error.code, "message": error.error.message})


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
