// What Harness fetches, looks up or saves for an agent by itself, other than through files and processes.
import { wrap } from './wrap.mjs'

/** @import { Scopes } from './scopes.mjs' */
/** @import { Agent, Context } from './types' */

/**
 * A Harness that lacks one of these services has nothing there to confine.
 *
 * @param {Context} ctx
 * @param {Scopes} scopes
 * @param {(fault: unknown) => void} onFault
 */
export function confineContext(ctx, scopes, onFault) {
  const { agents } = ctx
  /**
   * @param {'web' | 'skills' | 'spillStore' | 'sessionReferenceResolver'} name
   * @param {(service: object) => void} confine
   */
  const whenPresent = (name, confine) => ctx.inject([name], ctx => {
    try {
      confine(ctx[name])
    } catch (fault) {
      onFault(fault)
    }
  })

  // Harness follows redirects only within one origin, and connects only to public addresses.
  whenPresent('web', web => wrap(web, 'fetch', /** @param {{ url: string }} request @param {unknown} signal */
    async (inner, request, signal) => {
      await scopes.confined()?.sandbox.ask({ op: 'admit', url: request.url })
      return inner(request, signal)
    }))

  // The Web UI lists an agent's skills too, and the agent is then served from what that has cached.
  whenPresent('skills', skills => wrap(skills, 'collect', /** @param {{ scope?: Partial<Agent> }} options */
    (inner, options) => {
      const agent = options.scope?.session && /** @type {Agent} */ (options.scope)
      return agent ? agents.withInitiator(agent, () => inner(options)) : inner(options)
    }))

  whenPresent('spillStore', store => wrap(store, 'saveText', /** @param {unknown} input */ function (inner, input) {
    const { root } = this
    this.root = scopes.current()?.sandbox.outputs ?? root
    try {
      return inner(input)
    } finally {
      this.root = root
    }
  }))

  // A link in a prompt pastes in any other session, and the model writes its sub-agents' prompts.
  whenPresent('sessionReferenceResolver', resolver => wrap(resolver, 'prepareDirectMessages',
    /** @param {Agent} agent @param {unknown[]} messages @param {unknown} signal */
    async (inner, agent, messages, signal) => (scopes.confined() ? messages : inner(agent, messages, signal))))
}
