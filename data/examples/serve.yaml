# For `evoshard serve FILE`. Flags win, and paths start at this file.
schedules:
  nightly:
    cron: "0 2 * * *"
    timezone: UTC
    benchmark: demo.yaml  # A run's file, or its keys in place.
    baseline: previous  # Or a run's folder. The page shows the comparison.
  weekly:
    cron: "0 4 * * sun"
    evolve: ../studies/demo.yaml
