# mini-swe-agent's own command, inside the task's container. Change `model` to any that you have.
name: mini-swe-agent
type: command
install:
  pip: [mini-swe-agent==2.4.6]
command: >-
  MSWEA_GLOBAL_CONFIG_DIR="$EVOSHARD_SCRATCH/mini"
  mini --model "openai/$EVOSHARD_MODEL" --task "$(cat "$EVOSHARD_STATEMENT")"
  --yolo --exit-immediately --cost-limit 0 --output "$EVOSHARD_LOGS/trajectory.json"
env:
  MSWEA_CONFIGURED: "true"
  MSWEA_COST_TRACKING: ignore_errors    # The gateway counts, and holds it to max_cost.
  LITELLM_LOCAL_MODEL_COST_MAP: "true"
model: openai/gpt-5.4-mini
max_cost: 3
