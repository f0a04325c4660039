# Every flag of `evoshard run` can be set here. Flags win, and paths start at this file.
tasks: demo
agent: gold
shards: 3
workers: 4
timeout: 30
