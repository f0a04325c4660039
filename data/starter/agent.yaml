# yaml-language-server: $schema=.evoshard/agent.schema.json
#
# An agent is any program that edits the repository it is started in. This one needs no key:
#
#     evoshard run --tasks demo --agent agent.yaml --sample 10 --out runs/first
#
name: starter
type: command

# Bash, started in the task's repository. The issue is in the file $EVOSHARD_STATEMENT.
command: python "$EVOSHARD_FILES/solve.py"

# A folder with its code, prompts and skills. It is copied to $EVOSHARD_FILES.
files: agent

# To run a real agent, put its command above and remove the # from what you need.
# A script that imports what is installed starts with $EVOSHARD_PYTHON: `python` is the task's.
#
# install: {pip: [openai]}      # Built once, and mounted in each sandbox. Needs micromamba.
# model: openai/gpt-5.4-mini    # It gets OPENAI_BASE_URL and a token. Your key stays outside.
# max_cost: 3                   # Dollars for one task.
