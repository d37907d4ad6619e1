// Runs a task through its approval with the official TypeScript SDK, and prints what it saw.

const [sdk, server, task] = [process.argv[2], ...process.argv.slice(3).map((text) => JSON.parse(text))];
const modules = {
  1: ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/stdio.js"],
  2: ["client", "client/stdio"],
}[sdk];
const { Client, StreamableHTTPClientTransport, StdioClientTransport } = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const client = new Client({ name: "test", version: "1" });
await client.connect(
  server.url
    ? new StreamableHTTPClientTransport(new URL(server.url), { requestInit: { headers: server.headers } })
    : new StdioClientTransport({ ...server, env: process.env }),
);
const call = async (name, input) => JSON.parse((await client.callTool({ name, arguments: input })).content[0].text);

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const asked = await call("agent_run", task);
const { approvalId, sessionId } = asked.pending[0];
const answered = await call("approval_respond", { approvalId, sessionId, outcome: "allowed-once", waitMs: 50_000 });
console.log(JSON.stringify({ tools, asked, answered }));
await client.close();
