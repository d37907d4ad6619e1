// Runs one conformance scenario. The suite cannot send a token, so a forwarder adds that header and no other.

import { spawn } from "node:child_process";
import { createServer, request } from "node:http";

const [url, token, scenario] = process.argv.slice(2);
const forwarder = createServer((asked, reply) => {
  const headers = { ...asked.headers, authorization: `Bearer ${token}` };
  asked.pipe(
    request(url, { method: asked.method, headers }, (answer) =>
      answer.pipe(reply.writeHead(answer.statusCode, answer.headers)),
    ),
  );
});
forwarder.listen(0, "127.0.0.1", () => {
  const target = `http://127.0.0.1:${forwarder.address().port}/mcp`;
  const args = ["node_modules/.bin/conformance", "server", "--url", target, "--scenario", scenario];
  spawn(process.execPath, args, { stdio: "inherit" }).on("exit", (code) => process.exit(code ?? 1));
});
