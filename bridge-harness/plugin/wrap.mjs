const ORIGINAL = Symbol.for('hermes-dsh-bridge.original')

/**
 * Puts `around` in place of a method, for every instance of a service.
 *
 * It is never taken out again: while Harness reloads the plugin, a task's session must stay confined.
 *
 * @template {unknown[]} Args
 * @param {object} service
 * @param {string} name
 * @param {(this: Record<string, unknown>, inner: (...args: unknown[]) => unknown, ...args: Args) => unknown} around
 */
export function wrap(service, name, around) {
  const methods = Object.getPrototypeOf(service)
  const original = methods[name]?.[ORIGINAL] ?? methods[name]
  if (typeof original !== 'function') throw new Error(`${methods.constructor.name} has no method ${name}`)
  /**
   * @this {Record<string, unknown>}
   * @param {Args} args
   */
  function wrapper(...args) {
    return around.call(this, (...changed) => original.apply(this, changed), ...args)
  }
  methods[name] = Object.assign(wrapper, { [ORIGINAL]: original })
}
