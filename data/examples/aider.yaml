# aider, inside the task's container. Change `model` to any that you have.
name: aider
type: command
install:
  pip: [aider-chat==0.86.2]
# It keeps a cache in the repository, which must not end up in the patch.
command: >-
  trap 'rm -rf .aider.tags.cache.v*' EXIT;
  aider --model "openai/$EVOSHARD_MODEL" --weak-model "openai/$EVOSHARD_MODEL" --edit-format diff
  --message-file "$EVOSHARD_STATEMENT" --yes-always --no-auto-commits --no-gitignore --no-pretty
  --no-check-update --no-analytics --no-detect-urls --no-show-model-warnings
  --chat-history-file "$EVOSHARD_LOGS/chat.md" --input-history-file /dev/null
env:
  LITELLM_LOCAL_MODEL_COST_MAP: "true"
model: openai/gpt-5.4-mini
max_cost: 3
