"""Usage: a2a_agent.py BINDING [CERTIFICATE KEY CA]. An agent on the official SDK.

Its card offers BINDING alone. The skill `shout` answers in capitals, `spell` sends a chunk for each
character, `greet` asks for a name first, and `wait` works until it is canceled.
"""

import asyncio
import sys
from pathlib import Path

import grpc
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from starlette.applications import Starlette
from starlette.routing import BaseRoute

from serving import serve

# Not the root, so that a client has to take the path from the card.
PATH = "/python/a2a"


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


def grpc_credentials(certificate: str, key: str, ca: str) -> grpc.ServerCredentials:
    identity = (Path(key).read_bytes(), Path(certificate).read_bytes())
    return grpc.ssl_server_credentials([identity], Path(ca).read_bytes(), require_client_auth=True)


async def main(binding: str, *pem_files: str) -> None:
    card = AgentCard(
        name="python",
        description="An agent on the official Python SDK",
        version="1.0.0",
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[
            AgentSkill(id=name, name=name, description=name, tags=["test"])
            for name in ("shout", "spell", "greet", "wait")
        ],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    routes: list[BaseRoute] = []
    grpc_address = None
    match binding:
        case "JSONRPC":
            routes += create_jsonrpc_routes(handler, PATH)
        case "HTTP+JSON":
            routes += create_rest_routes(handler, path_prefix=PATH)
        case "GRPC":
            # grpcio cannot share uvicorn's port.
            server = grpc.aio.server()
            add_A2AServiceServicer_to_server(GrpcHandler(handler), server)  # type: ignore[no-untyped-call]
            port = server.add_secure_port("127.0.0.1:0", grpc_credentials(*pem_files))
            grpc_address = f"127.0.0.1:{port}"
            await server.start()
        case _:
            raise ValueError(f"unknown binding {binding}")

    def application(base_url: str) -> Starlette:
        url = grpc_address or base_url + PATH
        card.supported_interfaces.append(
            AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
        )
        return Starlette(routes=[*create_agent_card_routes(card), *routes])

    await serve(application, *pem_files)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
