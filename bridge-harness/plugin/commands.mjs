// Starts every process of a task's session in its sandbox: shells, terminals, ripgrep and the code runtime.
import { FULL_ACCESS } from './scopes.mjs'
import { noteTerminal } from './terminals.mjs'
import { wrap } from './wrap.mjs'

/** @import { Scope, Scopes } from './scopes.mjs' */
/** @import { Context, SandboxPolicy, SpawnSpec, Terminal, Tier } from './types' */

/** Starts a command line that has been given a tier. No such program exists, should it ever be run as it is. */
const CONFINED = '/nonexistent/bridge-sandbox'

/**
 * @param {Context} ctx
 * @param {Scopes} scopes
 */
export function confineCommands(ctx, scopes) {
  wrap(ctx.sandbox, 'confine', /** @param {string[]} argv @param {SandboxPolicy} policy @param {unknown} signal */
    async (inner, argv, policy, signal) => {
      if (!scopes.current()) return inner(argv, policy, signal)
      const denialSignatures = ['read-only file system']
      return { argv: [CONFINED, policy.mode, ...argv], enforcement: 'full', denialSignatures, runnerFailureRules: [] }
    })

  wrap(ctx.subprocess, 'spawn', /** @param {SpawnSpec} spec */ function (inner, spec) {
    const scope = scopes.current()
    if (!scope) return inner(spec)
    // Harness tells the model to read long output where it saves it, and looks up that place during this call.
    const { internals } = this
    this.internals = { ...Object(internals), spillDir: scope.sandbox.outputs }
    try {
      return inner(entering(scopes, scope, spec))
    } finally {
      this.internals = internals
    }
  })

  wrap(ctx.subprocess, 'spawnTerminal', /** @param {SpawnSpec} spec */ async (inner, spec) => {
    const scope = scopes.current()
    const terminal = /** @type {Terminal} */ (await inner(scope ? entering(scopes, scope, spec) : spec))
    noteTerminal(ctx.agents.currentInitiator(), terminal, scope?.sandbox.name)
    return terminal
  })
}

/**
 * Harness confines neither ripgrep nor an escalated command, and only the second may have full access.
 *
 * @param {Scopes} scopes
 * @param {Scope} scope
 * @param {SpawnSpec} spec
 */
function entering(scopes, { agent, sandbox, tier }, spec) {
  const [first, given, ...argv] = spec.argv
  if (first === CONFINED) return sandbox.enter(/** @type {Tier} */ (given), { ...spec, argv })
  return sandbox.enter(scopes.isEscalated(agent) ? FULL_ACCESS : tier, spec)
}
