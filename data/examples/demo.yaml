# Every flag of `evoshard run` can be set here. Flags win, and paths start at this file.
tasks: demo
agent: repair
shards: 3
workers: 4
