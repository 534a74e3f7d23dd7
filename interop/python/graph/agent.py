"""A LangGraph agent, served by the official SDK on loopback. It knows no TLS, no policy and no owners.

Each message is noted in its conversation. The skill `recall` then streams the notes. `consult` waits until it
is let go, and asks the agent at `peer_url` who is calling, with the token that came with the task.

A command may set `peer_url`, or `release` one consultation. The answer lists the `callers` of all
requests, and has the `token` of the latest consultation.
"""

import asyncio
import operator
import socket
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import httpx
import uvicorn
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part, Role, SendMessageRequest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from lines import commands, report


class Conversation(TypedDict):
    notes: Annotated[list[str], operator.add]
    skill: Literal["recall", "consult"]


@dataclass
class Turn:
    """What belongs to one task, and so stays out of the conversation's checkpoints."""

    token: str


class Executor(AgentExecutor):
    def __init__(self) -> None:
        self.peer_url = ""
        self.token = ""
        self.released = asyncio.Semaphore(0)
        graph = StateGraph(Conversation, context_schema=Turn)
        graph.add_node("recall", self.recall).add_node("consult", self.consult)
        graph.add_conditional_edges(START, lambda state: state["skill"], ["recall", "consult"])
        self.graph = graph.compile(checkpointer=InMemorySaver())

    async def recall(self, state: Conversation, runtime: Runtime[Turn]) -> None:
        for note in state["notes"]:
            runtime.stream_writer(f"{note};")

    async def consult(self, state: Conversation, runtime: Runtime[Turn]) -> None:
        self.token = runtime.context.token
        runtime.stream_writer("asking;")
        await self.released.acquire()
        async with httpx.AsyncClient(headers={"X-Weave-Token": runtime.context.token}, timeout=90) as http:
            peer = await create_client(self.peer_url, ClientConfig(httpx_client=http))
            question = new_text_message("Who is calling?", role=Role.ROLE_USER)
            async for event in peer.send_message(SendMessageRequest(message=question)):
                for part in event.artifact_update.artifact.parts:
                    runtime.stream_writer(part.text)

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()

        consults = context.message.metadata["skillId"] == "consult"
        chunks = self.graph.astream(
            Conversation(notes=[context.get_user_input()], skill="consult" if consults else "recall"),
            {"configurable": {"thread_id": task.context_id}},
            context=Turn(token=context.call_context.state["headers"]["x-weave-token"]),
            stream_mode="custom",
        )
        append = False
        async for chunk in chunks:
            await updater.add_artifact([Part(text=str(chunk))], "answer", append=append)
            append = True
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class AccessLog:
    """Notes for whom each request but the card's was made."""

    def __init__(self, application: ASGIApp) -> None:
        self.application = application
        self.callers: list[str | None] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            self.callers.append(Headers(scope=scope).get("x-weave-caller"))
        await self.application(scope, receive, send)


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = "http://{}:{}".format(*listener.getsockname())
    card = AgentCard(
        name="graph",
        description="A LangGraph agent",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[
            AgentSkill(id=name, name=name, description=name, tags=["test"]) for name in ("recall", "consult")
        ],
    )
    executor = Executor()
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    log = AccessLog(Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]))
    server = uvicorn.Server(uvicorn.Config(log, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))
    report(url=url)

    script = commands()
    while (command := await asyncio.to_thread(next, script, None)) is not None:
        executor.peer_url = command.get("peer_url", executor.peer_url)
        if command.get("release"):
            executor.released.release()
        report(callers=log.callers, token=executor.token)
    server.should_exit = True
    await serving


if __name__ == "__main__":
    asyncio.run(main())
