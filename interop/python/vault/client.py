"""Usage: client.py CARD_URL [CERTIFICATE KEY CA]. Holds one conversation through the agentvault library.

A command names what to `do`: `start` (with `skill` and `text`), `send` (with `text`), `subscribe`, `next`
(the subscription's next event, or null at its end), `get` or `cancel`. The answer is the library's `result`.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Any

from agentvault.agent_card_utils import fetch_agent_card_from_url
from agentvault.client import AgentVaultClient
from agentvault.key_manager import KeyManager
from agentvault.models.a2a_protocol import Message, TextPart
from agentvault.models.agent_card import AgentCard
from pydantic import BaseModel

from lines import commands, report
from mtls import http_client


class Conversation:
    task: str
    events: AsyncIterator[BaseModel]

    def __init__(self, client: AgentVaultClient, card: AgentCard) -> None:
        self.client, self.card, self.keys = client, card, KeyManager(use_env_vars=False)

    async def obey(self, command: dict[str, Any]) -> object:
        match command:
            case {"do": "start", "skill": skill, "text": text}:
                first = message(text, {"skillId": skill})
                self.task = await self.client.initiate_task(self.card, first, self.keys)
                return self.task
            case {"do": "send", "text": text}:
                return await self.client.send_message(self.card, self.task, message(text), self.keys)
            case {"do": "subscribe"}:
                self.events = self.client.receive_messages(self.card, self.task, self.keys)
                return None
            case {"do": "next"}:
                event = await anext(self.events, None)
                return event and event.model_dump(mode="json", by_alias=True)
            case {"do": "get"}:
                task = await self.client.get_task_status(self.card, self.task, self.keys)
                return task.model_dump(mode="json", by_alias=True)
            case {"do": "cancel"}:
                return await self.client.terminate_task(self.card, self.task, self.keys)
            case _:
                raise ValueError(f"unknown command {command}")


def message(text: str, metadata: dict[str, Any] | None = None) -> Message:
    return Message(role="user", parts=[TextPart(content=text)], metadata=metadata)


async def main(card_url: str, *pem_files: str) -> None:
    async with http_client(*pem_files) as http:
        conversation = Conversation(AgentVaultClient(http), await fetch_agent_card_from_url(card_url, http))
        for command in commands():
            report(result=await conversation.obey(command))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
