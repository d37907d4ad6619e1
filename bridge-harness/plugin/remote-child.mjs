// A command that the sandbox starts on a message. Harness then need not fork, which is most of a start's cost.
import { EventEmitter } from 'node:events'
import { PassThrough } from 'node:stream'

/** @import { Sandbox } from './sandbox.mjs' */
/** @import { SpawnSpec, Tier } from './types' */

/** As `env` and `chroot` use it: the command itself may not have run. */
const SANDBOX_FAILED = 125

/** As much of Node's `ChildProcess` as Harness uses for a command that takes no input. */
export class RemoteChild extends EventEmitter {
  stdin = null
  stdout = new PassThrough()
  stderr = new PassThrough()
  #stop = new AbortController()

  /** @param {SpawnSpec} spec */
  static canRun({ stdio }) {
    return stdio?.stdin === 'ignore' && !stdio.control && [stdio.stdout, stdio.stderr].every(mode => typeof mode === 'object')
  }

  /**
   * @param {Sandbox} sandbox
   * @param {Tier} tier
   * @param {SpawnSpec} spec
   */
  constructor(sandbox, tier, spec) {
    super()
    const signal = spec.signal ? AbortSignal.any([spec.signal, this.#stop.signal]) : this.#stop.signal
    sandbox.run(tier, spec, signal, (descriptor, bytes) => (descriptor === 1 ? this.stdout : this.stderr).write(bytes))
      .catch(error => {
        this.stderr.write(`${error.message}\n`)
        return SANDBOX_FAILED
      })
      .then(code => {
        this.stdout.end()
        this.stderr.end()
        this.emit('exit', code, null)
      })
  }

  kill() {
    this.#stop.abort()
  }
}
