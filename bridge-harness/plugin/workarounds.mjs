// Mends two faults of Harness 0.2.1.
import { registerHooks } from 'node:module'

/** @import { Context } from './types' */

const CONTROLLER = '@deepseek-ai/dsh-api-workspace-controller'
const PICKER = '@deepseek-ai/dsh-host-directory-picker'
const PICKER_STAND_IN = 'data:text/javascript,export class DirectoryPickerError extends Error {}'

/**
 * Node's `fetch` adds a `stack` to the reason that it is aborted with. A Harness that logs that same
 * object then finds it is not JSON, and a turn cancelled before the model answers gets no `turn/end`.
 */
export function keepAbortReasonsPlain() {
  const fetch = globalThis.fetch
  globalThis.fetch = (resource, options) => fetch(resource, options).catch(error => {
    if (error?.constructor === Object && error === options?.signal?.reason) Reflect.deleteProperty(error, 'stack')
    throw error
  })
  return () => { globalThis.fetch = fetch }
}

/**
 * The Web UI needs the workspace controller, which imports one error class from a package that the 0.2.1
 * wheel lacks. Node never retries a failed import, so the patch holds the controller back until a
 * stand-in is ready. Where the package exists, it is the one that is used.
 *
 * @param {Context} ctx
 */
export async function loadWorkspaceController(ctx) {
  const held = [...ctx.loader.entries()].find(entry => entry.options.name === CONTROLLER)
  if (!held?.disabled) return
  const hooks = registerHooks({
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
  await ctx.loader.create({ name: CONTROLLER, config: held.options.config }).finally(() => hooks.deregister())
}
