"""Usage: echo_agent.py CERTIFICATE KEY CA. An echo on the official SDK, for the benchmark."""

import asyncio
import sys

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from starlette.applications import Starlette

from serving import serve


class Echo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        await updater.add_artifact([Part(text=context.get_user_input())])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """An echo is over before it can be canceled."""


handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), AgentCard(name="python"))
asyncio.run(serve(lambda _: Starlette(routes=create_jsonrpc_routes(handler, "/")), *sys.argv[1:]))
