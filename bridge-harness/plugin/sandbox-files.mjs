// Harness's file service, done by a process inside the sandbox. No path is ever opened on this side.
import * as path from 'node:path'
import { setTimeout } from 'node:timers/promises'

import { Refusal } from './channel.mjs'

/** @import { Sandbox } from './sandbox.mjs' */
/** @import { Edit, Expected, FileInfo, FileTarget, Tier } from './types' */

/** A sandbox that was killed starts again, but its processes and their connections do not all end at one moment. */
const RETRY_PAUSES_MS = [10, 50, 250]
const CHUNK_BYTES = 1 << 20
/** A NUL this early marks a binary file. */
const SAMPLE_BYTES = 8192
/** The old text of a larger file is not fetched for the diff that a write shows. */
const MAX_DIFF_BYTES = 10 << 20

/** @type {Record<string, [code: string, words: string]>} */
const FAILURES = {
  ENOENT: ['FS_NOT_FOUND', 'not found'],
  ENOTDIR: ['FS_NOT_FOUND', 'a part of its path is not a directory'],
  EACCES: ['FS_PERMISSION_DENIED', 'permission denied'],
  EROFS: ['FS_SANDBOX_DENIED', 'the sandbox does not allow writing there'],
  EBUSY: ['FS_SANDBOX_DENIED', 'the sandbox does not allow replacing it'],
  FS_NOT_REGULAR_FILE: ['FS_NOT_REGULAR_FILE', 'not a regular file'],
  FS_STALE_VERSION: ['FS_STALE_VERSION', 'it has changed since it was read'],
}

/** @type {WeakSet<FileTarget>} Before each step, Harness resolves and then stats a dozen paths that rarely exist. */
const justMissed = new WeakSet()

export class SandboxFiles {
  #sandbox
  #tier
  #FsError

  /**
   * @param {Sandbox} sandbox
   * @param {Tier} tier
   * @param {new (message: string, code: string) => Error} FsError
   */
  constructor(sandbox, tier, FsError) {
    this.#sandbox = sandbox
    this.#tier = tier
    this.#FsError = FsError
  }

  /**
   * @param {string} given
   * @param {{ cwd?: string }} [options]
   * @returns {Promise<FileTarget>}
   */
  async resolve(given, options) {
    if (!given.trim()) throw this.#failure(given, 'FS_NOT_FOUND', 'the path is empty')
    const displayPath = absolute(given, options)
    /** @type {{ real: string, isMissing: boolean }} */
    const { real, isMissing } = await this.#ask(displayPath, { op: 'resolve', path: displayPath })
    const target = { displayPath, targetKey: real }
    if (isMissing) {
      justMissed.add(target)
      setImmediate(() => justMissed.delete(target))
    }
    return target
  }

  /** @param {FileTarget} target */
  async stat(target) {
    return justMissed.has(target) ? undefined : this.#stat(target.displayPath, target.targetKey, true)
  }

  /**
   * @param {string} given
   * @param {{ cwd?: string }} [options]
   */
  async lstat(given, options) {
    return this.#stat(given, absolute(given, options), false)
  }

  /** @param {FileTarget} folder */
  async listDir(folder) {
    /** @type {string[]} */
    const names = await this.#ask(folder.displayPath, { op: 'list', path: folder.targetKey })
    return Promise.all(names.sort((one, other) => one.localeCompare(other)).map(async name => {
      const target = { displayPath: path.join(folder.displayPath, name), targetKey: path.join(folder.targetKey, name) }
      return { name, target, type: 'other', ...await this.stat(target).catch(() => undefined) }
    }))
  }

  /**
   * @param {FileTarget} target
   * @param {{ offset: number, length: number }} range
   */
  async readByteRange({ displayPath, targetKey }, { offset, length }) {
    /** @type {string} */
    const encoded = await this.#ask(displayPath, { op: 'read', path: targetKey, offset, length })
    return Buffer.from(encoded, 'base64')
  }

  /**
   * @param {FileTarget} target
   * @param {unknown} _signal
   * @param {number} maxBytes
   */
  async readBytes(target, _signal, maxBytes) {
    const bytes = await this.readByteRange(target, { offset: 0, length: maxBytes + 1 })
    if (bytes.length > maxBytes) throw this.#failure(target.displayPath, 'FS_TOO_LARGE', `it has over ${maxBytes} bytes`)
    return bytes
  }

  /**
   * @param {FileTarget} target
   * @param {AbortSignal} [signal]
   */
  async streamText(target, signal) {
    return this.#chunks(target, signal)
  }

  /**
   * @param {FileTarget} target
   * @param {AbortSignal} [signal]
   */
  async readText(target, signal) {
    let text = ''
    for await (const chunk of this.#chunks(target, signal)) text += chunk
    return text
  }

  /**
   * @param {FileTarget} target
   * @param {string} content
   * @param {Expected} [expected]
   */
  async writeText(target, content, expected) {
    const old = await this.#replaceable(target, expected)
    const before = old && old.size < MAX_DIFF_BYTES ? await this.readText(target).then(withLf, () => null) : null
    const version = await this.#write(target, content, old)
    return { operation: old ? 'update' : 'create', version, before, after: withLf(content) }
  }

  /**
   * Matches whatever the line ends are, and writes those that the file mostly has.
   *
   * @param {FileTarget} target
   * @param {Edit} edit
   * @param {{ version: string }} [expected]
   */
  async editText(target, { oldString, newString, replaceAll }, expected) {
    const old = await this.#replaceable(target, expected && { kind: 'replaceIfVersion', version: expected.version })
    const stored = await this.readText(target)
    const before = withLf(stored)
    const parts = oldString ? before.split(withLf(oldString)) : [before]
    if (parts.length === 1) throw this.#failure(target.displayPath, 'FS_EDIT_NOT_FOUND', 'old_string was not found in it')
    if (parts.length > 2 && !replaceAll) {
      const words = `old_string is there ${parts.length - 1} times; add context to it, or set replace_all`
      throw this.#failure(target.displayPath, 'FS_AMBIGUOUS_EDIT', words)
    }
    const after = parts.join(withLf(newString))
    const isMostlyCrlf = 2 * (stored.length - before.length) > before.split('\n').length - 1
    const version = await this.#write(target, isMostlyCrlf ? after.replaceAll('\n', '\r\n') : after, old)
    return { version, before, after }
  }

  /**
   * @param {FileTarget} target
   * @param {AbortSignal} [signal]
   */
  async* #chunks(target, signal) {
    const decoder = new TextDecoder('utf-8', { fatal: true })
    for (let offset = 0, isLast = false; !isLast; offset += CHUNK_BYTES) {
      if (signal?.aborted) throw this.#failure(target.displayPath, 'FS_ABORTED', 'the read was aborted')
      const bytes = await this.readByteRange(target, { offset, length: CHUNK_BYTES })
      isLast = bytes.length < CHUNK_BYTES
      if (offset === 0 && bytes.subarray(0, SAMPLE_BYTES).includes(0)) {
        throw this.#failure(target.displayPath, 'FS_NOT_TEXT', 'it is a binary file')
      }
      let text
      try {
        text = decoder.decode(bytes, { stream: !isLast })
      } catch {
        throw this.#failure(target.displayPath, 'FS_NOT_TEXT', 'it is not UTF-8 text')
      }
      yield text
    }
  }

  /**
   * What is there now, if it is what the agent last saw.
   *
   * @param {FileTarget} target
   * @param {Expected} [expected]
   */
  async #replaceable(target, expected) {
    const old = await this.stat(target)
    if (old && old.type !== 'file') throw this.#failure(target.displayPath, ...FAILURES.FS_NOT_REGULAR_FILE)
    if (old && expected?.kind === 'createIfAbsent') {
      throw this.#failure(target.displayPath, 'FS_NOT_OBSERVED', 'it exists, so read it before you overwrite it')
    }
    if (expected?.kind === 'replaceIfVersion' && old?.version !== expected.version) {
      throw this.#failure(target.displayPath, ...FAILURES.FS_STALE_VERSION)
    }
    return old
  }

  /**
   * @param {FileTarget} target
   * @param {string} content
   * @param {FileInfo} [old]
   * @returns {Promise<string>}
   */
  #write({ displayPath, targetKey }, content, old) {
    return this.#ask(displayPath, { op: 'write', path: targetKey, text: content.toWellFormed(), version: old?.version })
  }

  /**
   * @param {string} shown
   * @param {string} real
   * @param {boolean} follow
   * @returns {Promise<FileInfo | undefined>}
   */
  async #stat(shown, real, follow) {
    return await this.#ask(shown, { op: 'stat', path: real, follow }) ?? undefined
  }

  /**
   * @template Reply
   * @param {string} shown The path as the agent knows it.
   * @param {{ op: string, path: string } & Record<string, unknown>} request
   * @returns {Promise<Reply>}
   */
  async #ask(shown, request) {
    const file = { ...request, path: request.path.toWellFormed() }
    // Harness reads instruction files between steps, and a failure there ends the turn. Repeating is safe: a write
    // that has happened finds another version, and fails.
    for (let tries = 0; ; tries++) {
      try {
        return await (await this.#sandbox.files(this.#tier)).call({ file })
      } catch (error) {
        if (error instanceof Refusal || tries === RETRY_PAUSES_MS.length) {
          const { message } = /** @type {Error} */ (error)
          throw this.#failure(shown, ...FAILURES[message] ?? ['FS_IO_ERROR', message])
        }
      }
      await setTimeout(RETRY_PAUSES_MS[tries])
    }
  }

  /**
   * @param {string} shown
   * @param {string} code
   * @param {string} words
   */
  #failure(shown, code, words) {
    return new this.#FsError(`cannot use "${shown}": ${words}`, code)
  }
}

/**
 * A `..` is left for the sandbox to resolve, since what comes before it may be a link.
 *
 * @param {string} given
 * @param {{ cwd?: string }} [options]
 */
function absolute(given, options) {
  const whole = path.isAbsolute(given) ? given : `${options?.cwd ?? ''}/${given}`
  return whole.split('/').includes('..') ? whole : path.resolve(whole)
}

/** @param {string} text */
function withLf(text) {
  return text.replaceAll('\r\n', '\n')
}
