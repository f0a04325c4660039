# What `evoshard evolve --out DIR` runs. It needs no key and no Docker.
tasks: demo
seed_workflow: hasty.yaml
model: repair
holdout_fraction: 0.5
budget: {rollouts: 260}
population: 4
designs: 1
max_nodes: 3
mutations:
  roles: [researcher, strategist, failure_analyst]
  max_steps: [20, 40]
  # The repair agent reads no prompts.
  prompts: false
