// A connection to a sandbox's keeper. Each message is one line of JSON, and replies come in order.
import { once } from 'node:events'
import * as fs from 'node:fs'
import * as net from 'node:net'
import { createInterface } from 'node:readline'

/** The sandbox's own "no". */
export class Refusal extends Error {
  /** @param {string | Record<string, string | { why: string, host?: string, path?: string }>} error */
  constructor(error) {
    const detail = typeof error === 'string' ? error : Object.values(error)[0]
    super(typeof detail === 'string' ? detail : `The sandbox refuses ${detail.host ?? detail.path}: ${detail.why}`)
  }
}

export class Channel {
  #socket
  /** @type {{ resolve(line: string): void, reject(error: Error): void }[]} */
  #waiting = []
  /** @type {(descriptor: number, bytes: Buffer) => void} Gets what a command prints before its reply. */
  onOutput = () => {}

  /**
   * Answers the keeper's challenge, by which it tells Harness itself from a confined command.
   *
   * @param {string} folder
   */
  static async open(folder) {
    // A socket's path may have only 107 bytes.
    const handle = fs.openSync(folder, 'r')
    const socket = net.connect(`/proc/self/fd/${handle}/socket`)
    await once(socket, 'connect').finally(() => fs.closeSync(handle))
    const channel = new Channel(socket)
    try {
      const { link } = JSON.parse(await channel.#nextLine())
      fs.linkSync(`${folder}/socket`, `${folder}/${link}`)
    } catch (error) {
      channel.close()
      throw error
    }
    return channel
  }

  /** @param {net.Socket} socket */
  constructor(socket) {
    this.#socket = socket
    // An error is followed by `close`.
    createInterface({ input: socket }).on('line', line => this.#receive(line)).on('error', () => {})
    socket.on('error', () => {})
    socket.on('close', () => this.#waiting.splice(0).forEach(({ reject }) => reject(ended())))
  }

  /** @param {() => void} listener */
  onClose(listener) {
    this.#socket.on('close', listener)
  }

  /**
   * @template [Reply=null]
   * @param {object} request
   * @returns {Promise<Reply>}
   */
  async call(request) {
    if (!this.#socket.writable) throw ended()
    this.#socket.write(`${JSON.stringify(request)}\n`)
    const reply = JSON.parse(await this.#nextLine())
    if ('Err' in reply) throw new Refusal(reply.Err)
    return reply.Ok
  }

  close() {
    this.#socket.destroy()
  }

  /** Sends no more, and still receives. */
  hangUp() {
    this.#socket.end()
  }

  /** @param {string} line */
  #receive(line) {
    if (!line.startsWith('{"output"')) return this.#waiting.shift()?.resolve(line)
    // A sandbox that is killed can leave half a line.
    if (!line.endsWith('}')) return
    const { output, descriptor } = JSON.parse(line)
    this.onOutput(descriptor, Buffer.from(output, 'base64'))
  }

  /** @returns {Promise<string>} */
  #nextLine() {
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }))
  }
}

function ended() {
  return new Error('The sandbox was stopped during this call. Check the state of your work, and try again.')
}
