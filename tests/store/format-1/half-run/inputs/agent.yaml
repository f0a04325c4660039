format_version: 1
name: solver
type: command
command: bash "$EVOSHARD_FILES/solve.sh"
files: /project/agent
env:
- PAID
- ALLOWED
