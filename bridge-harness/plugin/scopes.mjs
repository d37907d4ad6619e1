// Which sandbox and tier the code that is running now acts for.
//
// Harness runs each agent's turns with that agent as the "initiator", which also covers what it reads for
// the agent outside any tool call. The bridge binds a session to a sandbox by a link on disk, so a binding
// holds over restarts of either program.
import { AsyncLocalStorage } from 'node:async_hooks'
import { createHash } from 'node:crypto'
import * as fs from 'node:fs'
import * as path from 'node:path'

import { Sandbox } from './sandbox.mjs'

/** @import { Agent, Config, Context, Session, Tier, ToolCall } from './types' */
/** @typedef {{ agent: Agent, sandbox: Sandbox, tier: Tier }} Scope */
/** @typedef {{ call: ToolCall, hasFullAccess: boolean, tell(op: 'pause' | 'resume' | 'escalate'): Promise<unknown> }} RunningCall */

export const FULL_ACCESS = 'danger-full-access'

export class Scopes {
  #config
  #agents
  #sessions
  #policy
  /** @type {AsyncLocalStorage<RunningCall>} */
  calls = new AsyncLocalStorage()
  /** @type {WeakMap<Agent, Scope>} The made-up agents with which the hooks are proved. */
  probes = new WeakMap()

  /**
   * @param {Context} ctx
   * @param {Config} config
   */
  constructor(ctx, config) {
    this.#config = config
    this.#agents = ctx.agents
    this.#sessions = ctx.sessions
    this.#policy = ctx.sandboxPolicy
  }

  /**
   * Undefined for a session that no task has used.
   *
   * @param {Agent | undefined} agent
   * @returns {Scope | undefined}
   */
  of(agent) {
    if (!agent) return undefined
    if (this.probes.has(agent)) return this.probes.get(agent)
    const name = this.#sandboxName(agent.session.id, agent.session)
    if (name === undefined) return undefined
    const { mode } = this.#policy.resolve({ session: agent.session })
    return { agent, sandbox: new Sandbox(this.#config, name), tier: mode }
  }

  current() {
    return this.of(this.#agents.currentInitiator())
  }

  /** The current scope, unless it has full access. */
  confined() {
    const scope = this.current()
    return scope?.tier === FULL_ACCESS ? undefined : scope
  }

  /**
   * Whether the running call is this agent's own, and was allowed full access.
   *
   * @param {Agent} agent
   */
  isEscalated(agent) {
    const running = this.calls.getStore()
    return running?.call.agent === agent && running.hasFullAccess
  }

  /**
   * @param {string} id
   * @param {Session | undefined} session Undefined if it is not loaded.
   * @returns {string | undefined}
   */
  #sandboxName(id, session) {
    const link = this.#linkOf(id)
    if (!fs.lstatSync(link, { throwIfNoEntry: false })) {
      const parent = session?.header.parentSession
      if (parent === undefined || this.#sandboxName(parent, this.#sessions.get(parent)) === undefined) return undefined
      // A sub-agent or fork follows its parent. The link lets its own children do so once it is unloaded.
      fs.symlinkSync(path.basename(this.#linkOf(parent)), link)
    }
    let target = fs.readlinkSync(link)
    while (!target.endsWith('.json')) target = fs.readlinkSync(path.join(path.dirname(link), target))
    return path.basename(target, '.json')
  }

  /** @param {string} id */
  #linkOf(id) {
    return `${this.#config.sandboxes}/sessions/${createHash('sha256').update(id).digest('hex')}`
  }
}
