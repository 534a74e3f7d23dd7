"""Usage: services.py LEDGER orders KEY | services.py LEDGER calendar ISSUER. Protected MCP servers.

`orders` takes one key. `calendar` takes a token that ISSUER has signed for it and for no other audience.
Each adds a line to the file LEDGER for what it does.
"""

import asyncio
import json
import sys
from pathlib import Path

import jwt
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, TokenVerifier
from mcp.server.auth.settings import AuthSettings
from pydantic import AnyHttpUrl

from serving import serve

ledger, name, trusted = sys.argv[1:]


class Key:
    async def verify_token(self, token: str) -> AccessToken | None:
        return AccessToken(token=token, client_id="assistant", scopes=[]) if token == trusted else None


class Signed:
    def __init__(self) -> None:
        self.keys = jwt.PyJWKClient(f"{trusted}/protocol/openid-connect/certs")

    def claims(self, token: str) -> dict[str, str]:
        key = self.keys.get_signing_key_from_jwt(token)
        return jwt.decode(token, key, ["RS256"], {"strict_aud": True}, audience=name, issuer=trusted)

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            claims = await asyncio.to_thread(self.claims, token)
        except jwt.PyJWTError:
            return None
        return AccessToken(token=token, client_id=claims["azp"], subject=claims["sub"], scopes=[])


def note(**entry: object) -> None:
    with Path(ledger).open("a") as file:
        print(json.dumps(entry), file=file)


def read_order(order: str) -> str:
    """Says what was ordered."""
    note(tool="read_order", order=order)
    return f"{order} is a lamp that arrived broken"


def cancel_order(order: str) -> str:
    """Cancels an order, and pays it back."""
    note(tool="cancel_order", order=order)
    return f"{order} is canceled"


def delete_order(order: str) -> str:
    """Removes every trace of an order."""
    note(tool="delete_order", order=order)
    return f"{order} is deleted"


def book(title: str) -> str:
    """Puts an event in the caller's own calendar. Like a careless service, it quotes their token."""
    caller = get_access_token()
    assert caller
    note(tool="book", title=title, subject=caller.subject, client=caller.client_id)
    return f"booked with {caller.token}"


verifier: TokenVerifier = Key() if name == "orders" else Signed()
auth = AuthSettings(issuer_url=AnyHttpUrl("http://127.0.0.1"), resource_server_url=None)
server = MCPServer(name, log_level="ERROR", token_verifier=verifier, auth=auth)
for tool in [read_order, cancel_order, delete_order] if name == "orders" else [book]:
    server.add_tool(tool)
asyncio.run(serve(lambda _: server.streamable_http_app()))
