// The calls that the bridge needs and the Remote API lacks.
import { AsyncLocalStorage } from 'node:async_hooks'
import * as fs from 'node:fs'
import { homedir } from 'node:os'
import * as path from 'node:path'

import { wrap } from './wrap.mjs'

/** @import { Context } from './types' */

/**
 * Each route waits for its own services, so a Harness that lacks one loses only that route.
 *
 * @param {Context} ctx
 */
export function serveRoutes(ctx) {
  ctx.inject(['connection', 'sessionController', 'agentDefaultModel'], selectModel)
  ctx.inject(['connection', 'tools', 'agents'], toolNames)
  ctx.inject(['connection', 'workspaceRegistry'], attach)
}

/**
 * Serves `bridge.<name>` in the envelope of the Remote API, behind its login.
 *
 * @template Args
 * @param {Context} ctx
 * @param {string} name
 * @param {(request: Args) => unknown} handle
 */
export function serve(ctx, name, handle) {
  ctx.connection.fetch.register({
    path: `/api/bridge.${name}`,
    methods: ['POST'],
    requestBody: 'buffered',
    /** @param {Request} request */
    async fetch(request) {
      try {
        const { payload } = /** @type {{ payload: { args: { request: Args } } }} */ (await request.json())
        return Response.json({ result: { ok: true, value: await handle(payload.args.request) } })
      } catch (error) {
        const { code = 'gateway/internal', message } = /** @type {Error & { code?: string }} */ (error)
        return Response.json({ result: { ok: false, error: { code, message } } })
      }
    },
  })
}

/**
 * What Harness runs and reads for every agent: its runtime with ripgrep, and the user's skills and instructions.
 *
 * @param {Context} ctx
 */
export function agentFiles(ctx) {
  const runtime = 'pkg' in process
    ? [path.dirname(process.execPath)]
    : [process.execPath, fs.realpathSync(process.argv[1]).replace(/(?<=\/node_modules)\/.*/, '')]
  const homes = [ctx.shellEnv.dshHome, process.env.DSH_AGENTS_HOME || path.join(homedir(), '.agents')]
  return [...runtime, ...homes.flatMap(home => [path.join(home, 'skills'), path.join(home, 'AGENTS.md')])]
}

/**
 * `session/selectModel` without its side effect, which is to save the choice as the user's default.
 * Choices made in the Web UI are still saved.
 *
 * @param {Context} ctx
 */
function selectModel(ctx) {
  const forBridge = new AsyncLocalStorage()
  wrap(ctx.agentDefaultModel, 'saveSelection', async (save, ...args) => (forBridge.getStore() ? undefined : save(...args)))
  serve(ctx, 'selectModel', (/** @type {object} */ request) => forBridge.run(true, () => ctx.sessionController.selectModel(request)))
}

/**
 * Null for a session that is not loaded.
 *
 * @param {Context} ctx
 */
function toolNames(ctx) {
  serve(ctx, 'toolNames', (/** @type {{ sessionId: string }} */ { sessionId }) => {
    const agent = ctx.agents.get(sessionId)
    return agent ? ctx.tools.schemas(agent).map(schema => schema.name) : null
  })
}

/** @param {Context} ctx */
function attach(ctx) {
  serve(ctx, 'attach', async (/** @type {{ sessionId: string, path: string }} */ { sessionId, path }) => {
    const workspace = await ctx.workspaceRegistry.create(path)
    await workspace.attachSession(sessionId)
    return workspace.id
  })
}
