// Starts every process of a task's session in its sandbox: shells, terminals, ripgrep and the code runtime.
import { once } from 'node:events'

import { RemoteChild } from './remote-child.mjs'
import { FULL_ACCESS } from './scopes.mjs'
import { noteTerminal } from './terminals.mjs'
import { wrap } from './wrap.mjs'

/** @import { Scope, Scopes } from './scopes.mjs' */
/** @import { Context, SandboxPolicy, SpawnSpec, Subprocess, Terminal, Tier } from './types' */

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
    const { tier, command } = withTier(scopes, scope, spec)
    /** @type {RemoteChild | undefined} */
    let child
    const spawn = RemoteChild.canRun(command) ? () => (child = new RemoteChild(scope.sandbox, tier, command)) : undefined
    // Harness looks up both during this call: how to start a child, and where to save long output for the model.
    const { internals } = this
    this.internals = { ...Object(internals), spillDir: scope.sandbox.outputs, spawn }
    try {
      // Should Harness start a child of its own after all, that is the stand-in.
      const subprocess = /** @type {Subprocess} */ (inner(scope.sandbox.enter(tier, command)))
      return child ? controlling(child, subprocess) : subprocess
    } finally {
      this.internals = internals
    }
  })

  // The sandbox keeps track of its processes, so Harness need not start a systemd scope for each command.
  if ('selectContainmentMode' in ctx.subprocess) {
    wrap(ctx.subprocess, 'selectContainmentMode', (inner, kind) => (scopes.current() ? 'fallback' : inner(kind)))
  }

  wrap(ctx.subprocess, 'spawnTerminal', /** @param {SpawnSpec} spec */ async (inner, spec) => {
    const scope = scopes.current()
    const confined = scope && withTier(scopes, scope, spec)
    const terminal = /** @type {Terminal} */ (await inner(confined ? scope.sandbox.enter(confined.tier, confined.command) : spec))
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
function withTier(scopes, { agent, tier }, spec) {
  const [first, given, ...argv] = spec.argv
  if (first === CONFINED) return { tier: /** @type {Tier} */ (given), command: { ...spec, argv } }
  return { tier: /** @type {Tier} */ (scopes.isEscalated(agent) ? FULL_ACCESS : tier), command: spec }
}

/**
 * Harness stops and awaits a child by its pid, and this one has none here.
 *
 * @param {RemoteChild} child
 * @param {Subprocess} subprocess
 * @returns {Subprocess}
 */
function controlling(child, subprocess) {
  const exited = subprocess.done.then(() => true, () => true)
  /** @param {AbortSignal} signal */
  const aborted = async signal => !(signal.aborted || await once(signal, 'abort'))
  return Object.assign(subprocess, {
    terminate: () => child.kill(),
    /** @param {AbortSignal} [signal] */
    waitForExit: signal => (signal ? Promise.race([exited, aborted(signal)]) : exited),
  })
}
