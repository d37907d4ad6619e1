#!/usr/bin/env python3
"""A client of hermes-dsh-bridge that needs only the standard library.

    hermes_dsh_mcp.py list
    hermes_dsh_mcp.py call TOOL [JSON]
    hermes_dsh_mcp.py run TASK [--cwd FOLDER]

DSH_MCP_URL names the endpoint, and DSH_MCP_TOKEN the token; without it, the bridge's token file is read.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DEFAULT_URL = "http://127.0.0.1:8090/mcp"
WAIT_MS = 50_000


class BridgeError(Exception):
    """The bridge could not be reached, or refused the request."""


def token() -> str:
    if given := os.environ.get("DSH_MCP_TOKEN"):
        return given.strip()
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    file = state / "hermes-dsh-bridge/token"
    try:
        return file.read_text(encoding="utf-8").strip()
    except OSError as error:
        raise BridgeError(f"cannot read {file}: start the bridge once, or set DSH_MCP_TOKEN") from error


def request(method: str, params: Json) -> Json:
    """The server is stateless, so no handshake is needed."""
    url = os.environ.get("DSH_MCP_URL") or DEFAULT_URL
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    headers = {"Authorization": f"Bearer {token()}", "Content-Type": "application/json"}
    # The token goes to the bridge alone, never to a proxy.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, body, headers), timeout=120) as response:
            reply: Json = json.load(response)
    except urllib.error.HTTPError as error:
        raise BridgeError(f"HTTP {error.code}: {error.read().decode(errors='replace')}") from error
    except (OSError, ValueError) as error:
        raise BridgeError(f"no reply from {url} ({error}): run `hermes-dsh-bridge serve`") from error
    if "error" in reply:
        raise BridgeError(reply["error"]["message"])
    result: Json = reply["result"]
    return result


def call(tool: str, arguments: Json) -> Json:
    reply: Json = json.loads(request("tools/call", {"name": tool, "arguments": arguments})["content"][0]["text"])
    return reply


def run(task: str, cwd: Path | None) -> Json:
    """Waits until the task ends. An approval that nobody answers elsewhere is rejected when it expires."""
    reply = call("task_inbox", {"task": task, "cwd": cwd and str(cwd.expanduser().resolve())})
    while reply.get("status") in ("queued", "running", "needs_input"):
        for pending in reply.get("pending", []):
            print("waiting for an answer to", json.dumps(pending), file=sys.stderr)
        # Back at once when an answer is first needed, so that it can be shown; then blocking through it.
        on_approval = "wait" if reply.get("pending") else "return"
        wait = {"taskId": reply["taskId"], "waitMs": WAIT_MS, "onApproval": on_approval, "attention": False}
        reply = call("task_result", wait)
    result: Json = reply.pop("result", {})
    return reply | result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="name the tools")
    calling = commands.add_parser("call", help="call a tool")
    calling.add_argument("tool")
    calling.add_argument("arguments", type=json.loads, nargs="?", default={})
    running = commands.add_parser("run", help="run a task to its end")
    running.add_argument("task")
    running.add_argument("--cwd", type=Path, help="default: the bridge's default folder")
    args = parser.parse_args()
    try:
        if args.command == "list":
            print("\n".join(tool["name"] for tool in request("tools/list", {})["tools"]))
            return 0
        reply = call(args.tool, args.arguments) if args.command == "call" else run(args.task, args.cwd)
    except BridgeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(json.dumps(reply, ensure_ascii=False, indent=2))
    return 1 if "error" in reply else 0


if __name__ == "__main__":
    sys.exit(main())
