// Shows at start that Harness still goes through the places where the plugin waits. A later release may
// have moved one, and a task must then be refused instead of running outside its sandbox.
import { REQUEST_ACCESS } from './request-access.mjs'
import { FULL_ACCESS } from './scopes.mjs'

/** @import { Sandbox } from './sandbox.mjs' */
/** @import { Scopes } from './scopes.mjs' */
/** @import { Agent, Context, Tier } from './types' */

const TOOL_HOOKS = ['tools/pre-execute', 'guard', 'tools/execute', 'tools/post-execute']

/**
 * @param {Context} ctx
 * @param {Scopes} scopes
 * @param {Set<string>} seenHooks
 */
export async function proveHooks(ctx, scopes, seenHooks) {
  /**
   * Acts as an agent whose sandbox notes that it was reached, and then fails, so that nothing runs.
   *
   * @param {string} what
   * @param {Tier} tier
   * @param {() => Promise<unknown>} act
   */
  const expectInSandbox = async (what, tier, act) => {
    let wasReached = false
    const reach = () => {
      wasReached = true
      throw new Error('a probe')
    }
    /** @type {Agent} */
    const agent = { session: { id: 'bridge-probe', header: {} } }
    const sandbox = /** @type {Sandbox} */ (/** @type {unknown} */ ({ enter: reach, files: reach }))
    scopes.probes.set(agent, { agent, sandbox, tier })
    await ctx.agents.withInitiator(agent, act).catch(() => {})
    if (!wasReached) throw new Error(`${what} at ${tier} does not go through the sandbox`)
  }

  for (const mode of /** @type {const} */ (['read-only', FULL_ACCESS])) {
    const request = { command: 'true', workdir: '/', sandboxPolicy: { mode, workspaceRoot: '/' } }
    await expectInSandbox('a command', mode, async () => (await ctx.shell.execute(ctx.shell.resolve(request))).result())
  }
  await expectInSandbox('a file read', 'read-only', () => ctx.fs.resolve('/'))

  await ctx.tools.execute({ name: REQUEST_ACCESS, callId: 'bridge-probe', arguments: {}, signal: new AbortController().signal })
  const unseen = TOOL_HOOKS.filter(hook => !seenHooks.has(hook))
  if (unseen.length > 0) throw new Error(`a tool call does not go through ${unseen.join(', ')}`)
}
