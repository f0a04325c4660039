repo: repo
hidden_tests: hidden
test_command: python check.py
statement: add() subtracts.
tasks:
  - id: a
  - id: b
  - id: c
  - id: d
