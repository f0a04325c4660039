# Nodes name no model, so they all use --model.
name: seed
start_node: researcher
nodes:
  researcher: {_type: AgentNode, role: researcher, writes: [notes/research.md]}
  builder: {_type: AgentNode, role: builder, reads: [notes/research.md]}
  health_checker: {_type: AgentNode, role: health_checker, writes: [notes/health.md]}
  gate: {_type: GateNode, reads: [notes/health.md]}
edges:
  - {source: researcher, target: builder}
  - {source: builder, target: health_checker}
  - {source: health_checker, target: gate}
  - {source: gate, target: builder, condition: reloop}
