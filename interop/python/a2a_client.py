"""Usage: a2a_client.py URL BINDING [CERTIFICATE KEY CA]. Calls an agent through the official SDK.

A command is an A2A `method` and its `params`. The answer is `results`, which holds what the SDK parsed (one
item, or a stream's events), or `error`, with the JSON-RPC `code` of the error that the SDK raised.
Each request carries the variable BEARER_TOKEN, if that is set.
"""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

import grpc
import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import AgentCard, CancelTaskRequest, GetTaskRequest, ListTasksRequest, SendMessageRequest
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, A2AError
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509 import load_pem_x509_certificate
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

from lines import commands, report
from mtls import http_client


async def call(http: httpx.AsyncClient, url: str, binding: str, command: dict[str, Any]) -> list[Message]:
    method, params = command["method"], command["params"]
    card = await A2ACardResolver(http, url).get_agent_card()
    config = ClientConfig(
        httpx_client=http,
        grpc_channel_factory=grpc.aio.insecure_channel,
        streaming=method == "SendStreamingMessage",
        supported_protocol_bindings=[binding],
    )
    client = ClientFactory(config).create(card)
    match method:
        case "GetAgentCard":
            return [card]
        case "VerifyAgentCard":
            return [verified(ParseDict(params["changes"], card), Path(params["certificate"]))]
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


def verified(card: AgentCard, certificate: Path) -> AgentCard:
    key = load_pem_x509_certificate(certificate.read_bytes()).public_key()
    pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    create_signature_verifier(lambda _kid, _jku: pem, ["ES256"])(card)
    return card


def describe(error: Exception) -> dict[str, object]:
    description: dict[str, object] = {"type": type(error).__name__, "message": str(error)}
    if isinstance(error, A2AError):
        description["code"] = JSON_RPC_ERROR_CODE_MAP.get(type(error))
    if isinstance(error.__cause__, httpx.HTTPStatusError):
        response = error.__cause__.response
        description |= {"status": response.status_code, "body": response.json()}
    return description


async def main(url: str, binding: str, *pem_files: str) -> None:
    async with http_client(*pem_files) as http:
        if token := os.environ.get("BEARER_TOKEN"):
            http.headers["Authorization"] = f"Bearer {token}"
        for command in commands():
            try:
                report(results=[MessageToDict(result) for result in await call(http, url, binding, command)])
            except (A2AError, SignatureVerificationError) as error:
                report(error=describe(error))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
