tasks: tasks
seed_workflow: seed.yaml
model: agent.yaml
holdout_instances: [c, d]
budget: {rollouts: 10}
population: 2
subset_size: 2
max_nodes: 1
workers: 1
retries: 0
