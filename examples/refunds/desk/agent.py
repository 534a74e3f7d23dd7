"""The support desk: an agent on the official A2A SDK, behind a sidecar.

`refund` hands a refund to the agent `payments` and answers at once. `status` says what has become of one.
The desk keeps nothing, so it can restart at any time.
"""

import os

import httpx
import uvicorn
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    Task,
    TaskState,
)
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

PORT = int(os.environ["PORT"])
PAYMENTS_URL = os.environ["WEAVE_EGRESS_URL"] + "/payments"
SKILLS = {
    "refund": "Sends a refund to finance. It takes `order`, `cents` and `reason`.",
    "status": "Says what has become of a refund. It takes the ID that `refund` gave, as text.",
}


async def file_refund(token: str, details: Part) -> Task:
    order = MessageToDict(details.data)["order"]
    headers = {
        "X-Weave-Token": token,
        # Finance may take days, so the refund must outlive this task and this process.
        "X-Weave-Detach": "true",
        # A customer who asks again gets the same refund, for as long as `payments` keeps the task.
        "Idempotency-Key": f"refund {order}",
    }
    request = SendMessageRequest(
        message=Message(message_id=f"refund {order}", role=Role.ROLE_USER, parts=[details]),
        configuration=SendMessageConfiguration(return_immediately=True),
    )
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        payments = await create_client(PAYMENTS_URL, ClientConfig(httpx_client=http, streaming=False))
        (answer,) = [answer async for answer in payments.send_message(request)]
        return answer.task


async def find_refund(token: str, refund: str) -> Task:
    """The sidecar shows a refund only to the tasks of the customer who asked for it."""
    async with httpx.AsyncClient(headers={"X-Weave-Token": token}, timeout=60, trust_env=False) as http:
        payments = await create_client(PAYMENTS_URL, ClientConfig(httpx_client=http))
        return await payments.get_task(GetTaskRequest(id=refund))


class Desk(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        token = context.call_context.state["headers"]["x-weave-token"]
        if context.message.metadata["skillId"] == "refund":
            refund = await file_refund(token, context.message.parts[0])
        else:
            refund = await find_refund(token, context.get_user_input())
        state = TaskState.Name(refund.status.state).removeprefix("TASK_STATE_")
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([ParseDict({"data": {"refund": refund.id, "state": state}}, Part())])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


card = AgentCard(
    name="desk",
    description="The support desk",
    version="1.0.0",
    supported_interfaces=[
        AgentInterface(url=f"http://127.0.0.1:{PORT}", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["application/json", "text/plain"],
    default_output_modes=["application/json"],
    skills=[
        AgentSkill(id=name, name=name, description=text, tags=["refunds"]) for name, text in SKILLS.items()
    ],
)
handler = DefaultRequestHandler(Desk(), InMemoryTaskStore(), card)
routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=PORT, log_level="warning")
