# What `evoshard evolve --out DIR` runs. It needs no key and no Docker.
tasks: demo
seed_workflow: hasty.yaml
model: repair
holdout_fraction: 0.5
budget: {rollouts: 400}
designs: 1
max_nodes: 5
mutations:
  roles: [researcher, strategist, failure_analyst, builder]
  tools: [comparison, arithmetic, constant, logic, name, swap, call]
  max_steps: [20, 60, 150]
  # The repair agent reads no prompts.
  prompts: false
