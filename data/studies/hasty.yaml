# The demo's seed is held back on purpose: a lone builder, which may try just two edits.
name: hasty
start_node: builder
nodes:
  builder: {_type: AgentNode, role: builder, max_steps: 2}
