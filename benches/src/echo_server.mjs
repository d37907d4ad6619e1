// The least that serves `echo` on the official SDK, in its fastest mode: one session, replies as JSON.
import { randomUUID } from 'node:crypto'
import { createServer } from 'node:http'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { z } from 'zod'

const mcp = new McpServer({ name: 'echo', version: '1' })
mcp.registerTool('echo', { inputSchema: { text: z.string() } }, ({ text }) => ({ content: [{ type: 'text', text }] }))
const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, enableJsonResponse: true })
await mcp.connect(transport)
createServer((request, response) => transport.handleRequest(request, response)).listen(Number(process.argv[2]), '127.0.0.1')
