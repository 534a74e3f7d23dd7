"""Usage: a2a_agent.py CERTIFICATE KEY CA. An agent on the official SDK, behind uvicorn with mutual TLS.

It reports the loopback `address` that it listens on. The skill `shout` answers in capitals, `spell` sends a
chunk for each character, `greet` asks for a name first, and `wait` works until it is canceled.
"""

import asyncio
import socket
import ssl
import sys

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

from lines import report

# Not the root, so that a client has to take the path from the card.
RPC_PATH = "/python/rpc"


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = context.current_task or new_task_from_user_message(context.message)
        if context.current_task is None:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()

        text = context.get_user_input()
        match task.history[0].metadata["skillId"]:
            case "shout":
                await updater.add_artifact([Part(text=text.upper())])
            case "spell":
                for index, character in enumerate(text):
                    last = index == len(text) - 1
                    await updater.add_artifact(
                        [Part(text=character)], "word", append=index > 0, last_chunk=last
                    )
            case "greet" if context.current_task is None:
                await updater.requires_input(updater.new_agent_message([Part(text="Who is there?")]))
                return
            case "greet":
                await updater.add_artifact([Part(text=f"Hello, {text}")])
            case "wait":
                await asyncio.Event().wait()
            case skill:
                raise ValueError(f"unknown skill {skill}")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def application(address: str) -> Starlette:
    url = f"https://{address}{RPC_PATH}"
    card = AgentCard(
        name="python",
        description="An agent on the official Python SDK",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[
            AgentSkill(id=name, name=name, description=name, tags=["test"])
            for name in ("shout", "spell", "greet", "wait")
        ],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, RPC_PATH)])


def main(certificate: str, key: str, ca: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    address = "{}:{}".format(*listener.getsockname())
    config = uvicorn.Config(
        application(address),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_ca_certs=ca,
        ssl_cert_reqs=ssl.CERT_REQUIRED,
        log_level="warning",
    )
    config.load()
    # The socket already listens, so an early connection waits in its backlog.
    report(address=address)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
