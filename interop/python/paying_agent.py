"""Usage: paying_agent.py LEDGER. An agent on the official SDK that knows nothing of approvals.

It pays whenever it is asked: it adds a line to the file LEDGER, with the order and the request's headers.
"""

import asyncio
import json
import sys
from pathlib import Path

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette

from serving import serve


class Payer(AgentExecutor):
    def __init__(self, ledger: Path) -> None:
        self.ledger = ledger

    def pay(self, entry: dict[str, object]) -> None:
        with self.ledger.open("a") as ledger:
            print(json.dumps(entry), file=ledger)

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        order = MessageToDict(context.message.parts[0].data)
        self.pay({"order": order, "headers": context.call_context.state["headers"]})
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([Part(text="paid")])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """A payment is over before it can be canceled."""


def application(url: str) -> Starlette:
    card = AgentCard(
        name="payments",
        description="Pays refunds",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["application/json"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="refund", name="refund", description="Pays a refund", tags=["test"])],
    )
    handler = DefaultRequestHandler(Payer(Path(sys.argv[1])), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


asyncio.run(serve(application))
