// One task's sandbox. The crate bridge-sandbox defines its files (`layout.rs`) and messages (`protocol.rs`).
import { spawn } from 'node:child_process'
import * as fs from 'node:fs'
import { text } from 'node:stream/consumers'

import { Channel, Refusal } from './channel.mjs'

/** @import { Config, SpawnSpec, Tier } from './types' */

const HELPER = '--sandbox-helper'
/** A keeper can be killed, or be leaving, just as it is called. */
const TRIES = 3
const EXPIRED = "This session ran a task of the bridge, and that task's sandbox has expired. Continue it with a new task."

/** @type {Map<string, Promise<Channel>>} The open connections for file work, by sandbox and tier. */
const fileChannels = new Map()

export class Sandbox {
  #config

  /**
   * @param {Config} config
   * @param {string} name
   */
  constructor(config, name) {
    this.#config = config
    this.name = name
    this.folder = `${config.sandboxes}/live/${name}`
    /** Where long outputs are saved. The sandbox can read it. */
    this.outputs = `${this.folder}/outputs`
  }

  /** Whether it shows a worktree in its project's place. If that cannot be told, it is taken to. */
  hasWorktree() {
    try {
      return Boolean(JSON.parse(fs.readFileSync(`${this.#config.sandboxes}/policies/${this.name}.json`, 'utf8')).worktree)
    } catch {
      return true
    }
  }

  /**
   * Sends a first request to the keeper, which is started if it does not run.
   *
   * @template [Reply=null]
   * @param {object} request
   * @returns {Promise<{ reply: Reply, channel: Channel }>}
   */
  async open(request) {
    for (let tries = 1; ; tries++) {
      let channel
      try {
        channel = await Channel.open(this.folder).catch(() => this.#startKeeper())
        return { reply: await channel.call(request), channel }
      } catch (error) {
        channel?.close()
        if (error instanceof Refusal || tries === TRIES) throw error
      }
    }
  }

  /**
   * @template [Reply=null]
   * @param {object} request
   * @returns {Promise<Reply>}
   */
  async ask(request) {
    const { reply, channel } = await this.open(request)
    channel.close()
    return /** @type {Reply} */ (reply)
  }

  /**
   * The connection on which a tier's first process does file work.
   *
   * @param {Tier} tier
   */
  files(tier) {
    const key = `${this.folder} ${tier}`
    let opening = fileChannels.get(key)
    if (!opening) {
      opening = this.open({ op: 'attach', tier }).then(({ channel }) => channel)
      const forget = () => fileChannels.delete(key)
      opening.then(channel => channel.onClose(forget), forget)
      fileChannels.set(key, opening)
    }
    return opening
  }

  /**
   * Runs a command that takes no input, and returns its exit code.
   *
   * @param {Tier} tier
   * @param {SpawnSpec} spec
   * @param {AbortSignal} signal
   * @param {Channel['onOutput']} onOutput
   * @returns {Promise<number>}
   */
  async run(tier, spec, signal, onOutput) {
    const { channel } = await this.open({ op: 'attach', tier })
    const stop = () => channel.hangUp()
    try {
      signal.throwIfAborted()
      signal.addEventListener('abort', stop)
      channel.onOutput = onOutput
      const argv = spec.argv.map(argument => argument.toWellFormed())
      return await channel.call({ spawn: { argv, cwd: spec.cwd, env: changedVariables(spec), sendsOutput: true } })
    } finally {
      signal.removeEventListener('abort', stop)
      channel.close()
    }
  }

  /**
   * The same command, started inside. Its folder and variables apply only there, not to the stand-in.
   *
   * @template {SpawnSpec} Spec
   * @param {Tier} tier
   * @param {Spec} spec
   * @returns {Spec}
   */
  enter(tier, spec) {
    const env = JSON.stringify(changedVariables(spec))
    const { program, sandboxes } = this.#config
    return { ...spec, argv: [program, HELPER, 'enter', sandboxes, this.name, tier, spec.cwd, env, ...spec.argv], cwd: '/', env: {} }
  }

  async #startKeeper() {
    const { program, sandboxes } = this.#config
    if (!fs.existsSync(`${sandboxes}/policies/${this.name}.json`)) throw new Refusal(EXPIRED)
    const keeper = spawn(program, [HELPER, 'keeper', sandboxes, this.name], {
      argv0: 'sandbox', cwd: '/', env: {}, detached: true, stdio: ['ignore', 'ignore', 'pipe'],
    })
    keeper.unref()
    const failure = new Promise((_, reject) => keeper.on('error', reject))
    const complaint = await Promise.race([failure, text(keeper.stderr)])
    if (complaint) throw new Error(String(complaint))
    return Channel.open(this.folder)
  }
}

/**
 * A variable to remove is `null`.
 *
 * @param {SpawnSpec} spec
 */
function changedVariables({ env, stdio }) {
  const changes = { ...env, ...(stdio?.control && { DSH_SUBPROCESS_CONTROL: stdio.control }) }
  return Object.fromEntries(Object.entries(changes).map(([name, value]) => [name, value ?? null]))
}
