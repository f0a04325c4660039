format_version: 1
name: solo
start_node: build
nodes:
  build:
    _type: AgentNode
    id: build
    reads: []
    writes: []
    blocking: true
    role: builder
    model: ''
    prompt_template: Resolve the issue by changing the source code. Reproduce it first,
      fix the cause and not just the example, and keep all other behaviour as it is.
      Run the nearest existing tests. Leave tests and their configuration alone, and
      delete your scratch files. Report what you changed and why. Run the code where
      you would otherwise guess what it does.
    tools: []
    timeout: null
    max_iterations: 1
    post_checks: []
edges: []
terminal: false
models:
  default:
    type: command
    command: bash "$EVOSHARD_FILES/solve.sh"
    files: /project/agent
    env:
    - PAID
    - ALLOWED
