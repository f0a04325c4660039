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
    prompt_template: ''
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
