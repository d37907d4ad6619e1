// The bridge's plugin for Harness. It puts all that a task's session does inside that task's sandbox, and
// adds the few calls that the Remote API lacks. Sessions that a person starts are left as they are.
import { fileURLToPath } from 'node:url'

import { confineCommands } from './commands.mjs'
import { confineContext } from './context.mjs'
import { confineFiles } from './files.mjs'
import { proveHooks } from './proof.mjs'
import { agentFiles, serve, serveRoutes } from './routes.mjs'
import { Scopes } from './scopes.mjs'
import { confineTools } from './tools.mjs'
import { keepAbortReasonsPlain, loadWorkspaceController } from './workarounds.mjs'

/** @import { Config, Context } from './types' */

export const inject = ['loader']

const CONFINED_SERVICES = [
  'agents', 'approval', 'fs', 'sandbox', 'sandboxPolicy', 'sessions', 'shell', 'shellEnv', 'subprocess', 'tools',
  'workingDirectory',
]

/**
 * @param {Context} ctx
 * @param {Config} config
 */
export async function apply(ctx, config) {
  ctx.effect(keepAbortReasonsPlain)
  serveRoutes(ctx)
  ctx.inject(CONFINED_SERVICES, ctx => {
    /** @type {string[]} */
    const faults = []
    const onFault = (/** @type {unknown} */ fault) => void faults.push(String(fault))
    const proved = confine(ctx, config, onFault).catch(onFault)
    // The bridge runs no task on a Harness that does not answer this, or that names a fault.
    ctx.inject(['connection'], ctx => serve(ctx, 'hello', async () => {
      await proved
      return { plugin: fileURLToPath(import.meta.url), faults, agentFiles: agentFiles(ctx) }
    }))
  })
  await loadWorkspaceController(ctx).catch(error => console.error('The Web UI may not load:', error))
}

/**
 * @param {Context} ctx
 * @param {Config} config
 * @param {(fault: unknown) => void} onFault
 */
async function confine(ctx, config, onFault) {
  const scopes = new Scopes(ctx, config)
  const seenHooks = confineTools(ctx, scopes)
  confineCommands(ctx, scopes)
  confineContext(ctx, scopes, onFault)
  await confineFiles(ctx, scopes)
  await proveHooks(ctx, scopes, seenHooks)
}
