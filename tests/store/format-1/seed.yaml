name: solo
start_node: build
nodes:
  build: {_type: AgentNode, role: builder}
