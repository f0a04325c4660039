# For `evoshard serve FILE`. Flags win, and paths start at this file.
schedules:
  nightly:
    cron: "0 2 * * *"
    timezone: UTC
    benchmark: demo.yaml  # A run's file, or its keys in place.
  weekly:
    cron: "0 4 * * sun"
    evolve: ../studies/demo.yaml
