"""Usage: assistant.py EGRESS. An agent on the official A2A, MCP and OpenAI SDKs, which holds no key.

It settles a complaint about the order that a message names, and answers with what each step gave. It reports
each `pending` answer as it comes.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent
from openai import AsyncOpenAI
from starlette.applications import Starlette

from lines import report
from serving import serve

EGRESS = sys.argv[1]


@asynccontextmanager
async def tools_of(server: str, token: str) -> AsyncIterator[Client]:
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=90) as http,
        Client(streamable_http_client(f"{EGRESS}/_mcp/{server}", http_client=http)) as client,
    ):
        yield client


async def use(server: Client, tool: str, **arguments: str) -> str:
    """Repeats a call for as long as it is pending, as a model would that reads the answer."""
    while True:
        try:
            result = await server.call_tool(tool, arguments)
        except MCPError as error:
            return f"error: {error}"
        text = "".join(part.text for part in result.content if isinstance(part, TextContent))
        if not result.is_error:
            return text
        if "waits for approval" not in text:
            return f"error: {text}"
        report(pending=tool)


async def settle(order: str, token: str) -> dict[str, object]:
    steps: dict[str, object] = {}
    async with tools_of("orders", token) as orders:
        steps["offered"] = sorted(tool.name for tool in (await orders.list_tools()).tools)
        steps["read"] = found = await use(orders, "read_order", order=order)
        async with AsyncOpenAI(base_url=f"{EGRESS}/_models/inhouse", api_key=token) as model:
            answer = await model.chat.completions.create(
                model="small", messages=[{"role": "user", "content": found}]
            )
        steps["advice"] = answer.choices[0].message.content
        steps["deleted"] = await use(orders, "delete_order", order=order)
        steps["canceled"] = await use(orders, "cancel_order", order=order)
        steps["canceled again"] = await use(orders, "cancel_order", order=order)
    async with tools_of("calendar", token) as calendar:
        steps["booked"] = await use(calendar, "book", title=f"Call about {order}")
    return steps


class Assistant(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        steps = await settle(context.get_user_input(), context.call_context.state["headers"]["x-weave-token"])
        await updater.add_artifact([Part(text=json.dumps(steps))])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def application(url: str) -> Starlette:
    card = AgentCard(
        name="assistant",
        description="Settles complaints",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="settle", name="settle", description="Settles a complaint", tags=["test"])],
    )
    handler = DefaultRequestHandler(Assistant(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


asyncio.run(serve(application))
