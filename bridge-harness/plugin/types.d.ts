// The parts of Harness that the plugin relies on. Harness's own types are not published with its runtime.

export type Tier = 'read-only' | 'workspace-write' | 'danger-full-access'

export interface Config {
  /** The bridge's program, which also plays the parts of a sandbox. */
  program: string
  /** The folder that holds the files of all sandboxes. */
  sandboxes: string
}

export interface Session {
  id: string
  header: { parentSession?: string }
}

export interface Agent {
  session: Session
}

export interface SandboxPolicy {
  mode: Tier
  workspaceRoot: string
  sessionId?: string
}

export interface Text {
  type: 'text'
  text: string
}

export interface ToolCall {
  name: string
  callId: string
  arguments: Record<string, unknown>
  signal: AbortSignal
  agent?: Agent
  /** Set for a call that the agent's code makes from within another. */
  parent?: unknown
}

export interface ToolResult {
  content: Text[]
  isError?: boolean
}

export interface Decision {
  kind: string
  reason?: string
  content?: Text[]
  value?: unknown
}

export interface SpawnSpec {
  argv: string[]
  cwd: string
  env?: Record<string, string | undefined>
  stdio?: { stdin?: unknown, stdout?: unknown, stderr?: unknown, control?: string }
  signal?: AbortSignal
}

export interface Subprocess {
  done: Promise<unknown>
  terminate(): void
  waitForExit(signal?: AbortSignal): Promise<boolean>
}

export interface Terminal {
  done: Promise<unknown>
  running: boolean
  terminate(): Promise<void>
}

export interface FileTarget {
  targetKey: string
  displayPath: string
}

export interface FileInfo {
  type: 'file' | 'directory' | 'symlink' | 'other'
  size: number
  version: string
}

export type Expected = { kind: 'createIfAbsent' } | { kind: 'replaceIfVersion'; version: string }

export interface Edit {
  oldString: string
  newString: string
  replaceAll: boolean
}

export interface Wanted {
  hosts: string[]
  read: string[]
}

export type Next<T> = () => Promise<T>

export interface Hooks {
  'agent/pre-step': (step: { agent: Agent }, next: Next<unknown>) => Promise<unknown>
  'tools/pre-execute': (call: ToolCall, next: Next<Decision>) => Promise<Decision>
  'tools/execute': (call: ToolCall, next: Next<ToolResult>) => Promise<ToolResult>
  'tools/post-execute': (call: ToolCall, result: ToolResult, next: Next<Decision>) => Promise<Decision>
}

export interface Context {
  on<Name extends keyof Hooks>(name: Name, hook: Hooks[Name], options?: { prepend: boolean }): void
  effect(setUp: () => () => void): void
  inject(services: string[], apply: (ctx: Context) => void): void

  agents: {
    get(sessionId: string): Agent | undefined
    currentInitiator(): Agent | undefined
    withInitiator<T>(agent: Agent, run: () => T): T
    withoutInitiator<T>(run: () => T): T
  }
  agentDefaultModel: object
  approval: object
  connection: { fetch: { register(route: object): void } }
  fs: { resolve(path: string): Promise<FileTarget> }
  loader: {
    entries(): Iterable<{ disabled: boolean; options: { name: string; config?: object } }>
    create(entry: object): Promise<unknown>
  }
  sandbox: object
  sandboxPolicy: { resolve(request: { session: Session }): SandboxPolicy }
  sessionController: { selectModel(request: object): Promise<unknown> }
  sessionReferenceResolver: object
  sessions: { get(id: string): Session | undefined }
  shell: { resolve(request: object): object; execute(spec: object): Promise<{ result(): Promise<unknown> }> }
  shellEnv: { dshHome: string }
  skills: object
  spillStore: object
  subprocess: object
  tools: {
    register(tool: object): void
    guard(refusal: (call: ToolCall) => string | undefined): void
    execute(call: ToolCall): Promise<ToolResult>
    schemas(agent: Agent): { name: string }[]
  }
  web: object
  workingDirectory: { get(session: Session): string }
  workspaceRegistry: { create(path: string): Promise<{ id: string; attachSession(id: string): Promise<void> }> }
}
