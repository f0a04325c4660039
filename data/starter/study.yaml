# yaml-language-server: $schema=.evoshard/study.schema.json
#
# A study edits an agent's files, and tests the best version on tasks that the search never saw.
# This one needs no key:
#
#     evoshard evolve study.yaml --out runs/study
#
# The toy can mend too few of the demo's tasks to prove a gain, so expect `inconclusive`. The
# tutorial's tasks (`evoshard init --practice`) show a verdict.
tasks: demo
agent: agent.yaml

# What may change in the agent's `files` folder. Your own copy is never written to.
evolve_files: [swaps.txt]

# Who proposes the edits: any agent, such as claude-code. Or give a reflection_model instead.
editor: editor.yaml

# Candidates in a generation, and the tasks on which each is run at a time.
population: 2
subset_size: 36

# The share of the tasks that is kept for the audit.
holdout_fraction: 0.5

# Caps in rollouts, usd or hours. The audit is paid from them.
budget: {rollouts: 146}
