// What happens around each tool call of a task's session.
import * as fs from 'node:fs'

import { REQUEST_ACCESS, decideOnAccess, hintAtAccess, requestAccessTool } from './request-access.mjs'
import { FULL_ACCESS } from './scopes.mjs'
import { endEarlierShell } from './terminals.mjs'
import { wrap } from './wrap.mjs'

/** @import { Scope, Scopes } from './scopes.mjs' */
/** @import { Agent, Context, Next, ToolCall, ToolResult } from './types' */

/**
 * Every tool that Harness ships, by what it can reach. One that is not listed counts as `fullAccessOnly`.
 *
 * @type {Record<string, string[]>}
 */
const JUDGED = JSON.parse(fs.readFileSync(new URL('tools.json', import.meta.url), 'utf8'))
const CONFINABLE = new Set(Object.entries(JUDGED).flatMap(([reach, names]) => (reach === 'fullAccessOnly' ? [] : names)))

/** @type {WeakMap<Agent, string[]>} What the sandbox refused or disarmed, until the agent is told. */
const notices = new WeakMap()

/**
 * Returns the names of the hooks that Harness has called so far.
 *
 * @param {Context} ctx
 * @param {Scopes} scopes
 */
export function confineTools(ctx, scopes) {
  const { agents } = ctx
  /** @type {Set<string>} */
  const seen = new Set()
  ctx.tools.register(requestAccessTool(ctx, scopes))

  ctx.on('agent/pre-step', ({ agent }, next) => agents.withInitiator(agent, next), { prepend: true })

  ctx.tools.guard(({ name, agent }) => {
    seen.add('guard')
    const scope = scopes.of(agent)
    if (!scope || scope.tier === FULL_ACCESS || CONFINABLE.has(name)) return undefined
    return `${name} works outside the sandbox, so it needs a task at the tier ${FULL_ACCESS}.`
  })

  ctx.on('tools/pre-execute', async (call, next) => {
    seen.add('tools/pre-execute')
    const [decision, scope] = [await next(), scopes.of(call.agent)]
    return scope && call.name === REQUEST_ACCESS && decision.kind === 'allow' ? decideOnAccess(ctx, scope, call) : decision
  })

  ctx.on('tools/execute', (call, next) => {
    seen.add('tools/execute')
    const scope = scopes.of(call.agent)
    return scope ? agents.withInitiator(scope.agent, () => execute(scopes, scope, call, next)) : next()
  }, { prepend: true })

  ctx.on('tools/post-execute', async (call, result, next) => {
    seen.add('tools/post-execute')
    const [decision, scope] = [await next(), scopes.of(call.agent)]
    // The model sees the result of its code, not those of the calls that the code makes.
    if (!scope || call.parent || decision.kind !== 'accept' || 'value' in decision) return decision
    const sentences = [...notices.get(scope.agent)?.splice(0) ?? [], ...hintAtAccess(ctx, scope, call, result)]
    if (sentences.length === 0) return decision
    const text = sentences.map(sentence => `\n[sandbox: ${sentence}]`).join('')
    return { ...decision, content: [...decision.content ?? result.content, { type: 'text', text }] }
  }, { prepend: true })

  // Harness asks from within the tool, and tells nobody else which tier the call then has.
  wrap(ctx.approval, 'request', /** @param {{ callId?: string, agent: Agent }} request */ async (inner, request) => {
    const running = scopes.calls.getStore()
    const isOwn = running && running.call.callId === request.callId && running.call.agent === request.agent
    if (isOwn) await running.tell('pause')
    const outcome = await inner(request)
    if (isOwn) await running.tell('resume')
    if (isOwn && outcome === 'allowed-once' && running.call.arguments.sandbox_permissions === FULL_ACCESS) {
      running.hasFullAccess = true
      await running.tell('escalate')
    }
    return outcome
  })
  return seen
}

/**
 * Runs a call between the keeper's two looks at the git folders.
 *
 * @param {Scopes} scopes
 * @param {Scope} scope
 * @param {ToolCall} call
 * @param {Next<ToolResult>} next
 */
async function execute(scopes, { agent, sandbox, tier }, call, next) {
  const { channel } = await sandbox.open({ op: 'begin', tier })
  // The keeper may have been killed during the call. The next one then sweeps, and has the notices.
  const ask = (/** @type {string} */ op) => channel.call({ op }).catch(() => sandbox.ask({ op }))
  try {
    const running = { call, hasFullAccess: false, tell: ask }
    if (call.name === 'ask_user_question') await ask('pause')
    return await scopes.calls.run(running, async () => {
      // This first try runs nothing. It only makes Harness notice that the shell has gone.
      if (call.name === 'bash' && await endEarlierShell(agent, sandbox.name)) await next()
      return next()
    })
  } finally {
    const fresh = /** @type {string[] | null} */ (await ask('settle').catch(() => null)) ?? []
    notices.set(agent, [...notices.get(agent) ?? [], ...fresh])
    channel.close()
  }
}
