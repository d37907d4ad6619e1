// Sends Harness's file service into the sandbox: the file tools, `AGENTS.md` and project skills all use it.
import { SandboxFiles } from './sandbox-files.mjs'
import { FULL_ACCESS } from './scopes.mjs'
import { wrap } from './wrap.mjs'

/** @import { Scopes } from './scopes.mjs' */
/** @import { Context, FileTarget, SandboxPolicy } from './types' */

const READS = /** @type {const} */ (['resolve', 'stat', 'lstat', 'listDir', 'readText', 'streamText', 'readBytes', 'readByteRange'])
const WRITES = /** @type {const} */ (['writeText', 'editText'])
/** These only compute with paths. */
const PURE = ['constructor', 'processPath', 'processPathFromHostPath', 'fileUrl', 'contains']

/**
 * @param {Context} ctx
 * @param {Scopes} scopes
 */
export async function confineFiles(ctx, scopes) {
  const { agents, fs } = ctx
  // Harness tells its errors by their class, which a plugin cannot import from its packed runtime.
  const FsError = await fs.resolve('').catch(error => error.constructor)
  // Even with full access, only the sandbox sees a worktree as the agent's commands do.
  const inSandbox = () => {
    const scope = scopes.current()
    return scope?.tier === FULL_ACCESS && !scope.sandbox.hasWorktree() ? undefined : scope
  }

  for (const name of READS) {
    wrap(fs, name, (inner, ...args) => {
      const scope = inSandbox()
      if (!scope) return inner(...args)
      const files = new SandboxFiles(scope.sandbox, scope.tier, FsError)
      return Reflect.apply(files[name], files, args)
    })
  }

  for (const name of WRITES) {
    wrap(fs, name, /** @param {FileTarget} target @param {unknown[]} rest */ async (inner, target, ...rest) => {
      const scope = inSandbox()
      if (!scope) return inner(target, ...rest)
      const tier = /** @type {SandboxPolicy | undefined} */ (rest[3])?.mode ?? scope.tier
      if (tier === FULL_ACCESS && !scope.sandbox.hasWorktree()) {
        return agents.withoutInitiator(async () => inner(await fs.resolve(target.displayPath), ...rest))
      }
      const files = new SandboxFiles(scope.sandbox, tier, FsError)
      return Reflect.apply(files[name], files, [target, ...rest])
    })
  }

  // A later Harness may bring a new way to a file.
  const judged = new Set([...READS, ...WRITES, ...PURE])
  for (const name of methodsOf(fs).filter(name => !judged.has(name))) {
    wrap(fs, name, (inner, ...args) => {
      if (inSandbox()) throw new Error(`The file operation ${name} is not available in the bridge's sandbox.`)
      return inner(...args)
    })
  }
}

/**
 * The methods of a service's own classes, without those that every service has.
 *
 * @param {object} service
 */
function methodsOf(service) {
  const names = []
  for (let methods = Object.getPrototypeOf(service); methods.constructor.name !== 'Service'; methods = Object.getPrototypeOf(methods)) {
    const properties = Object.entries(Object.getOwnPropertyDescriptors(methods))
    names.push(...properties.filter(([, { value }]) => typeof value === 'function').map(([name]) => name))
  }
  return names
}
