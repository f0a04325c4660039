name: solver
type: command
command: bash "$EVOSHARD_FILES/solve.sh"
files: agent
env: [PAID, ALLOWED]
