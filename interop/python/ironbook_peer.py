"""Usage: ironbook_peer.py CERTIFICATE KEY CA. A recorder in Iron Book's place, and its SDK pointed at it.

It reports the recorder's loopback `url`. A command names what to `do`: `mint` (with `did`, `action` and
`resource`), `decide` (with `did`, `token` and `context`), `send` (a handoff to the A2A agent at `url`, with
`did`, `token`, `context` and the JSON-RPC `request` to add them to), or `recorded`, which empties the record.
"""

import asyncio
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ironbook_a2a import (
    IRONBOOK_AGENT_DID_FIELD,
    IRONBOOK_AUTH_TOKEN_FIELD,
    IRONBOOK_CONTEXT_FIELD,
    IRONBOOK_EXTENSION_URI,
)
from ironbook_sdk import GetAuthTokenOptions, IronBookClient, PolicyInput

from lines import commands, report
from mtls import http_client

API_KEY = "test-key"
POLICY_ID = "policy-1"
AUDIENCE = "https://api.identitymachines.com"
# What any HTTP library adds by itself.
PLUMBING = {"accept", "accept-encoding", "connection", "content-length", "host", "user-agent"}

recorded: list[dict[str, Any]] = []


class Recorder(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.record()
        self.answer(vc=f"credential-of-{self.path.rsplit(':')[-1]}", developerDID="did:web:example.org")

    def do_POST(self) -> None:
        body = self.record()
        if self.path == "/auth/token":
            self.answer(access_token=f"token-to-{body['action']}", expires_in=60)
        else:
            self.answer(allow=True, evaluation=[])

    def record(self) -> dict[str, Any]:
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(content) if content else None
        headers = sorted((k.lower(), v) for k, v in self.headers.items() if k.lower() not in PLUMBING)
        recorded.append({"method": self.command, "path": self.path, "headers": headers, "body": body})
        return body or {}

    def answer(self, **members: object) -> None:
        content = json.dumps(members).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


async def obey(command: dict[str, Any], sdk: IronBookClient, pem_files: tuple[str, ...]) -> object:
    match command:
        case {"do": "mint", "did": did, "action": action, "resource": resource}:
            agent = await sdk.get_agent(did)
            assert agent.vc is not None
            options = GetAuthTokenOptions(did, agent.vc, action, resource, AUDIENCE, agent.developer_did)
            return (await sdk.get_auth_token(options))["access_token"]
        case {"do": "decide", "did": did, "token": token, "context": context}:
            return (await sdk.policy_decision(PolicyInput(did, POLICY_ID, token, context))).allow
        case {"do": "send", "url": url, "request": request}:
            request["params"]["metadata"] = {
                IRONBOOK_AGENT_DID_FIELD: command["did"],
                IRONBOOK_AUTH_TOKEN_FIELD: command["token"],
                IRONBOOK_CONTEXT_FIELD: command["context"],
            }
            async with http_client(*pem_files) as http:
                headers = {"X-A2A-Extensions": IRONBOOK_EXTENSION_URI}
                response = await http.post(url, json=request, headers=headers)
            echoed = IRONBOOK_EXTENSION_URI in response.headers.get("X-A2A-Extensions", "")
            return {"status": response.status_code, "echoed": echoed, "body": response.json()}
        case {"do": "recorded"}:
            calls = recorded.copy()
            recorded.clear()
            return calls
        case _:
            raise ValueError(f"unknown command {command}")


async def main(*pem_files: str) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    sdk = IronBookClient(API_KEY, base_url=url)
    report(url=url)
    for command in commands():
        report(result=await obey(command, sdk, pem_files))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
