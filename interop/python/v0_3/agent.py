"""Usage: agent.py [CERTIFICATE KEY CA]. The skills of `a2a_agent.py`, on version 0.3 of the official SDK."""

import asyncio
import sys

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, Part, TextPart
from a2a.utils import new_task
from starlette.applications import Starlette

from serving import serve

# Not the root, so that a client has to take the path from the card.
PATH = "/python/a2a"


class Executor(AgentExecutor):
    def __init__(self) -> None:
        self.waiting: dict[str, TaskUpdater] = {}

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = context.current_task or new_task(context.message)
        if context.current_task is None:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()

        text = context.get_user_input()
        assert task.history and task.history[0].metadata
        match task.history[0].metadata["skillId"]:
            case "shout":
                await updater.add_artifact(parts(text.upper()))
            case "spell":
                for index, character in enumerate(text):
                    last = index == len(text) - 1
                    await updater.add_artifact(parts(character), "word", append=index > 0, last_chunk=last)
            case "greet" if context.current_task is None:
                await updater.requires_input(updater.new_agent_message(parts("Who is there?")), final=True)
                return
            case "greet":
                await updater.add_artifact(parts(f"Hello, {text}"))
            case "wait":
                self.waiting[task.id] = updater
                # A 0.3 subscription does not open with the task, so only an update shows that it is live.
                while task.id in self.waiting:
                    await updater.start_work()
                    await asyncio.sleep(0.05)
                return
            case skill:
                raise ValueError(f"unknown skill {skill}")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id
        # Subscribers hear the task's own queue. `event_queue` reaches only the caller who cancels.
        await self.waiting.pop(context.task_id).cancel()


def parts(text: str) -> list[Part]:
    return [Part(TextPart(text=text))]


def application(base_url: str) -> Starlette:
    card = AgentCard(
        name="python",
        description="An agent on version 0.3 of the official Python SDK",
        version="1.0.0",
        url=base_url + PATH,
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[
            AgentSkill(id=name, name=name, description=name, tags=["test"])
            for name in ("shout", "spell", "greet", "wait")
        ],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore())
    return A2AStarletteApplication(card, handler).build(rpc_url=PATH)


if __name__ == "__main__":
    asyncio.run(serve(application, *sys.argv[1:]))
