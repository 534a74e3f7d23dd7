"""Calls an agent through Google ADK's `RemoteA2aAgent`. It uses no model, and exports no telemetry.

A command has the `url` of an agent, the `text` to say, and any `headers` to send. The answer lists the
`texts` and the `errors` of ADK's events.
"""

import asyncio

import httpx
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part

from lines import commands, report


async def say(url: str, text: str, http: httpx.AsyncClient | None) -> None:
    agent = RemoteA2aAgent(name="remote", agent_card=f"{url}/.well-known/agent-card.json", httpx_client=http)
    runner = InMemoryRunner(agent, app_name="interop")
    session = await runner.session_service.create_session(app_name="interop", user_id="user")
    message = Content(role="user", parts=[Part(text=text)])
    run = runner.run_async(user_id="user", session_id=session.id, new_message=message)
    events = [event async for event in run]
    await agent.cleanup()
    parts = [part for event in events if event.content for part in event.content.parts or []]
    report(
        texts=[part.text for part in parts if part.text],
        errors=[event.error_message for event in events if event.error_message],
    )


async def main() -> None:
    report(ready=True)
    for command in commands():
        async with httpx.AsyncClient(headers=command.get("headers")) as http:
            await say(command["url"], command["text"], http if "headers" in command else None)


if __name__ == "__main__":
    asyncio.run(main())
