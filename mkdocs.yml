site_name: evoshard
strict: true
use_directory_urls: false  # So that the site also opens from the disk.
hooks: [docs/generate.py]
exclude_docs: "*.py*"
extra_css: [style.css]

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - footnotes
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - How to:
      - how-to/own-agent.md
      - how-to/models.md
      - how-to/published-benchmarks.md
      - how-to/own-repository.md
      - how-to/debug.md
      - how-to/compare.md
      - how-to/spend-less.md
      - how-to/evolve.md
      - how-to/scale-out.md
      - how-to/schedule.md
      - how-to/python.md
      - how-to/extend.md
  - Help:
      - troubleshooting.md
      - glossary.md
  - Background:
      - methods.md
      - measurements.md
      - limits.md
      - architecture.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/columns.md
      - reference/api.md
      - Agents:
          - reference/agents.md
          - reference/agent-files.md
          - reference/models.md
          - reference/gateway.md
          - reference/installing.md
          - reference/workflows.md
      - Tasks:
          - reference/suites.md
          - reference/harbor.md
          - reference/own-tasks.md
          - reference/mining.md
          - reference/files.md
      - Results:
          - reference/scoring.md
          - reference/comparing.md
          - reference/reports.md
          - reference/exchange.md
      - Studies:
          - reference/evolving.md
          - reference/edits.md
          - reference/mutations.md
      - Operating:
          - reference/runs.md
          - reference/images.md
          - reference/bytecode.md
          - reference/storage.md
          - reference/cluster.md
          - reference/serving.md
