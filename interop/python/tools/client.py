"""Usage: client.py MODE PROGRAM ARGUMENT... The official MCP client, on a server that it starts."""

import asyncio
import sys

from mcp import Client, MCPError, StdioServerParameters

from lines import commands, report


async def main() -> None:
    mode, program, *arguments = sys.argv[1:]
    server = StdioServerParameters(command=program, args=arguments)
    async with Client(server, mode="legacy" if mode == "legacy" else "auto") as client:
        report(tools={tool.name: tool.input_schema for tool in (await client.list_tools()).tools})
        for command in commands():
            try:
                result = await client.call_tool(command["name"], command["arguments"])
            except MCPError as error:
                report(refused=str(error))
            else:
                report(**result.model_dump(mode="json", by_alias=True))


asyncio.run(main())
