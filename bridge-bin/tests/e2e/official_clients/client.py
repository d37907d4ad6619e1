"""Runs a task through its approval with the official Python SDK, and prints what it saw."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack

from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import create_mcp_http_client, streamable_http_client


async def main(server, task):
    async with AsyncExitStack() as stack:
        if "url" in server:
            http = await stack.enter_async_context(create_mcp_http_client(headers=server["headers"]))
            transport = streamable_http_client(server["url"], http_client=http)
        else:
            transport = stdio_client(StdioServerParameters(**server, env=dict(os.environ)))
        client = await stack.enter_async_context(Client(transport))

        async def call(tool, arguments):
            return json.loads((await client.call_tool(tool, arguments)).content[0].text)

        tools = [tool.name for tool in (await client.list_tools()).tools]
        asked = await call("agent_run", task)
        ids = {name: asked["pending"][0][name] for name in ("approvalId", "sessionId")}
        answered = await call("approval_respond", {**ids, "outcome": "allowed-once", "waitMs": 50_000})
        print(json.dumps({"tools": tools, "asked": asked, "answered": answered}))


asyncio.run(main(*map(json.loads, sys.argv[1:])))
