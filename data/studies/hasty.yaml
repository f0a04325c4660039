# The demo's seed is held back on purpose: one agent, with few steps and two of the seven tools.
name: hasty
start_node: builder
nodes:
  builder: {_type: AgentNode, role: builder, max_steps: 5, tools: [comparison, arithmetic]}
