// Loaded into a managed Harness by its launch patch.
import { AsyncLocalStorage } from 'node:async_hooks'

export const inject = ['connection', 'sessionController', 'agentDefaultModel']

// `bridge.selectModel` is `session/selectModel` without its side effect, which is to save the choice as
// the user's default. Choices made in the Web UI are still saved.
export function apply(ctx) {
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
  ctx.connection.fetch.register({
    path: '/api/bridge.selectModel',
    methods: ['POST'],
    requestBody: 'buffered',
    async fetch(request) {
      try {
        const { args } = (await request.json()).payload
        await forBridge.run(true, () => ctx.sessionController.selectModel(args.request))
        return Response.json({ result: { ok: true } })
      } catch ({ code = 'gateway/internal', message }) {
        return Response.json({ result: { ok: false, error: { code, message } } })
      }
    },
  })
}
