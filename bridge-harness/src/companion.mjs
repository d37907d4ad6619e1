// What the bridge needs of Harness that the Remote API lacks. A patch loads it.
import { AsyncLocalStorage } from 'node:async_hooks'
import * as nodeModule from 'node:module'

export const inject = ['loader']

// Each part waits for its own services, so a Harness that lacks one loses only that part.
export async function apply(ctx) {
  ctx.effect(keepAbortReasonsPlain)
  ctx.inject(['connection', 'sessionController', 'agentDefaultModel'], selectModel)
  ctx.inject(['connection', 'tools', 'agents'], toolNames)
  ctx.inject(['connection', 'workspaceRegistry'], attach)
  await loadWorkspaceController(ctx).catch(error => console.error('The Web UI may not load:', error))
}

// Node's `fetch` adds a `stack` to the reason that it is aborted with. A Harness that logs that same
// object then finds it is not JSON, and a turn cancelled before the model answers gets no `turn/end`.
function keepAbortReasonsPlain() {
  const fetch = globalThis.fetch
  globalThis.fetch = (resource, options) => fetch(resource, options).catch(error => {
    if (error?.constructor === Object && error === options?.signal?.reason) Reflect.deleteProperty(error, 'stack')
    throw error
  })
  return () => { globalThis.fetch = fetch }
}

// Serves `bridge.<name>` in the envelope of the Remote API, behind its login.
function serve(ctx, name, handle) {
  ctx.connection.fetch.register({
    path: `/api/bridge.${name}`,
    methods: ['POST'],
    requestBody: 'buffered',
    async fetch(request) {
      try {
        const { args } = (await request.json()).payload
        return Response.json({ result: { ok: true, value: await handle(args.request) } })
      } catch ({ code = 'gateway/internal', message }) {
        return Response.json({ result: { ok: false, error: { code, message } } })
      }
    },
  })
}

// `session/selectModel` without its side effect, which is to save the choice as the user's default.
// Choices made in the Web UI are still saved.
function selectModel(ctx) {
  const forBridge = new AsyncLocalStorage()
  const defaults = Object.getPrototypeOf(ctx.agentDefaultModel)
  const save = defaults.saveSelection
  // Without the route, the bridge puts the default back afterwards.
  if (typeof save !== 'function' || typeof ctx.sessionController.selectModel !== 'function') return

  ctx.effect(() => {
    defaults.saveSelection = async function (...args) {
      if (!forBridge.getStore()) return save.apply(this, args)
    }
    return () => { defaults.saveSelection = save }
  })
  serve(ctx, 'selectModel', request => forBridge.run(true, () => ctx.sessionController.selectModel(request)))
}

// Null for a session that is not loaded, so that the route can be tried without making one.
function toolNames(ctx) {
  serve(ctx, 'toolNames', ({ sessionId }) => {
    const agent = ctx.agents.get(sessionId)
    return agent ? ctx.tools.schemas(agent).map(schema => schema.name) : null
  })
}

function attach(ctx) {
  serve(ctx, 'attach', async ({ sessionId, path }) => {
    const workspace = await ctx.workspaceRegistry.create(path)
    await workspace.attachSession(sessionId)
    return workspace.id
  })
}

const CONTROLLER = '@deepseek-ai/dsh-api-workspace-controller'
const PICKER = '@deepseek-ai/dsh-host-directory-picker'
const PICKER_STAND_IN = 'data:text/javascript,export class DirectoryPickerError extends Error {}'

// The Web UI needs the workspace controller, which imports one error class from a package that the 0.2.1
// wheel lacks. Node never retries a failed import, so the patch holds the controller back until a
// stand-in is ready. Where the package exists, it is the one that is used.
async function loadWorkspaceController(ctx) {
  const held = [...ctx.loader.entries()].find(entry => entry.options.name === CONTROLLER)
  if (!held?.disabled) return
  const hooks = nodeModule.registerHooks?.({
    resolve(specifier, context, next) {
      try {
        return next(specifier, context)
      } catch (error) {
        const standsIn = specifier === PICKER && context.parentURL?.includes(CONTROLLER)
        if (!standsIn) throw error
        return { url: PICKER_STAND_IN, shortCircuit: true }
      }
    },
  })
  await ctx.loader.create({ name: CONTROLLER, config: held.options.config }).finally(() => hooks?.deregister())
}
