// The tool by which the agent asks for more hosts, or more paths to read.
import * as path from 'node:path'

import { FULL_ACCESS } from './scopes.mjs'

/** @import { Scope, Scopes } from './scopes.mjs' */
/** @import { Agent, Context, Decision, ToolCall, ToolResult, Wanted } from './types' */

export const REQUEST_ACCESS = 'request_access'

/**
 * @param {Context} ctx
 * @param {Scopes} scopes
 */
export function requestAccessTool(ctx, scopes) {
  const list = (/** @type {string} */ description) => ({ type: 'array', items: { type: 'string' }, description })
  return {
    name: REQUEST_ACCESS,
    description: 'Ask the user for network hosts, or for paths to read, that the sandbox does not have. A yes holds for the rest of the task.',
    parameters: {
      type: 'object',
      properties: {
        hosts: list('Each is name, *.name or localhost:port.'),
        read: list('Files and folders.'),
        reason: { type: 'string', description: 'Why the task needs them.' },
      },
    },
    output: {
      schema: { type: 'string' },
      render: (/** @type {unknown} */ _arguments, /** @type {string} */ text) => [{ type: 'text', text }],
    },
    /**
     * @param {unknown} _arguments
     * @param {ToolCall} call
     */
    async execute(_arguments, call) {
      const scope = scopes.confined()
      if (!scope) return 'This session is in no sandbox that hides hosts or paths.'
      const asked = approved.get(call)
      if (asked) await scope.sandbox.ask({ op: 'grant', ...asked })
      return asked ? 'Granted for the rest of the task.' : 'The sandbox has all of that already.'
    },
  }
}

/** @type {WeakMap<ToolCall, Wanted>} What each call asked the user for. It runs only after a yes. */
const approved = new WeakMap()

/**
 * Refuses what cannot be granted before anyone is asked, and asks only for what is new.
 *
 * @param {Context} ctx
 * @param {Scope} scope
 * @param {ToolCall} call
 * @returns {Promise<Decision>}
 */
export async function decideOnAccess(ctx, { agent, sandbox, tier }, call) {
  const [hosts, read] = [call.arguments.hosts, call.arguments.read].map(given => [given ?? []].flat().map(String))
  const wanted = { hosts, read: read.map(given => absolute(ctx, agent, given)) }
  if (hosts.length + read.length === 0) return { kind: 'deny', reason: 'Name at least one host in hosts, or one path in read.' }
  if (tier === FULL_ACCESS || !await sandbox.ask({ op: 'judge', ...wanted })) return { kind: 'allow' }
  approved.set(call, wanted)
  return { kind: 'ask', reason: `open ${[...hosts, ...wanted.read].join(', ')} for the rest of the task: ${call.arguments.reason ?? 'no reason given'}` }
}

/**
 * To a file tool, what the sandbox hides is simply missing.
 *
 * @param {Context} ctx
 * @param {Scope} scope
 * @param {ToolCall} call
 * @param {ToolResult} result
 */
export function hintAtAccess(ctx, { agent, tier }, call, result) {
  const given = call.arguments?.file_path ?? call.arguments?.path
  if (!result.isError || tier === FULL_ACCESS || typeof given !== 'string') return []
  const file = absolute(ctx, agent, given)
  const isOwn = [ctx.workingDirectory.get(agent.session), '/tmp'].some(folder => `${file}/`.startsWith(`${folder}/`))
  if (['write', 'edit'].includes(call.name)) return [`${file} was not written`]
  return isOwn ? [] : [`${file} may lie outside the sandbox; ask for it with ${REQUEST_ACCESS}, read: ${JSON.stringify([file])}`]
}

/**
 * The keeper knows the home folder.
 *
 * @param {Context} ctx
 * @param {Agent} agent
 * @param {string} given
 */
function absolute(ctx, agent, given) {
  return given.startsWith('~/') ? given : path.resolve(ctx.workingDirectory.get(agent.session), given)
}
