// The preset `minimal` keeps one shell for a session's whole life, and a sandbox lasts for one task.

/** @import { Agent, Terminal } from './types' */

/** @type {WeakMap<Agent, { terminal: Terminal, sandbox: string | undefined }>} */
const shells = new WeakMap()

/**
 * @param {Agent | undefined} agent
 * @param {Terminal} terminal
 * @param {string | undefined} sandbox
 */
export function noteTerminal(agent, terminal, sandbox) {
  if (agent) shells.set(agent, { terminal, sandbox })
}

/**
 * Ends a shell that the agent opened before this task. Returns whether Harness still takes it for alive.
 *
 * @param {Agent} agent
 * @param {string} sandbox
 */
export async function endEarlierShell(agent, sandbox) {
  const shell = shells.get(agent)
  if (!shell || shell.sandbox === sandbox) return false
  shells.delete(agent)
  await shell.terminal.terminate()
  await shell.terminal.done
  return true
}
