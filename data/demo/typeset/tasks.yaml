repo: repo
repo_has_fix: true
hidden_tests: hidden
# The tests take a moment, but a wrong patch can keep them from ever ending.
test_command: ulimit -t 3; python -m unittest discover -s hidden_tests -t .
tasks:
  - id: typeset-needless-ellipsis
    difficulty: easy
    gold_patch: fixes/needless-ellipsis.patch
    statement: |
      A label that just fits its field is cut anyway.

          truncate("Settings", 8)

      This gives `'Setti...'`. I expected `'Settings'`.

  - id: typeset-tab-stops
    difficulty: easy
    gold_patch: fixes/tab-stops.patch
    statement: |
      Tabs in the middle of a line overshoot the tab stop. Tabs at the start of a line are
      fine.

          expand_tabs("id\tname", 8)

      This gives `'id          name'`. I expected `'id      name'`.

  - id: typeset-overlong-line
    difficulty: medium
    gold_patch: fixes/overlong-line.patch
    statement: |
      Wrapped text now and then pokes out past the right margin.

          wrap("the quick brown fox", 8)

      This gives `['the quick', 'brown fox']`.
      I expected `['the', 'quick', 'brown', 'fox']`.

  - id: typeset-unwanted-rule
    difficulty: easy
    gold_patch: fixes/unwanted-rule.patch
    statement: |
      Every table has a rule under its first row, even when I did not ask for a header.

          table([["tea", "3"], ["milk", "1"]])

      This gives `['tea   3', '----  -', 'milk  1']`. I expected `['tea   3', 'milk  1']`.

  - id: typeset-right-padding
    difficulty: easy
    gold_patch: fixes/right-padding.patch
    statement: |
      Aligned cells come out wider than I asked for.

          align("ok", 6, "^")

      This gives `'  ok    '`. I expected `'  ok  '`.

  - id: typeset-justify-width
    difficulty: medium
    gold_patch: fixes/justify-width.patch
    statement: |
      Justified lines do not reach the right margin.

          justify("to be or not", 17)

      This gives `'to be or not'`. I expected `'to   be   or  not'`.

  - id: typeset-slug-ends-in-hyphen
    difficulty: easy
    gold_patch: fixes/slug-ends-in-hyphen.patch
    statement: |
      Some long titles give URLs that end in a hyphen.

          slugify("Release notes for May", 14)

      This gives `'release-notes-'`. I expected `'release-notes'`.

  - id: typeset-code-block
    difficulty: medium
    gold_patch: fixes/code-block.patch
    statement: |
      Quoting a code block mangles it at both steps: `dedent` eats the start of the outer
      lines, and `indent` puts the quote mark in the wrong place.

          dedent("  if ok:\n      run()")

      This gives `'k:\nrun()'`. I expected `'if ok:\n    run()'`.

          indent("run()", "> ")

      This gives `'run()> '`. I expected `'> run()'`.

  - id: typeset-help-screen
    difficulty: medium
    gold_patch: fixes/help-screen.patch
    statement: |
      My help screen is ragged. Justified lines are a character too wide, and six commands
      in three columns take up an extra row.

          justify("show all files", 16)

      This gives `'show   all  files'`. I expected `'show  all  files'`.

          columns(["add", "cat", "get", "log", "put", "run"], 3)

      This gives `['add  log', 'cat  put', 'get  run']`.
      I expected `['add  get  put', 'cat  log  run']`.

  - id: typeset-long-words
    difficulty: hard
    gold_patch: fixes/long-words.patch
    statement: |
      A long path or checksum runs past the width given to `wrap`.

          wrap("sum 0123456789abcdef ok", 7)

      This gives `['sum', '0123456789abcdef', 'ok']`.
      I expected `['sum', '0123456', '789abcd', 'ef ok']`.

  - id: typeset-ragged-rows
    difficulty: hard
    gold_patch: fixes/ragged-rows.patch
    statement: |
      Items silently disappear from a listing when they do not fill the last column.

          columns(["a", "b", "c", "d", "e"], 2)

      This gives `['a', 'b', 'c']`. I expected `['a  d', 'b  e', 'c']`.

  - id: typeset-duplicate-anchors
    difficulty: hard
    gold_patch: fixes/duplicate-anchors.patch
    statement: |
      Two headings on one page were given the same anchor.

          unique_slugs(["Step", "Step", "Step 2"])

      This gives `['step', 'step-2', 'step-2']`.
      I expected `['step', 'step-2', 'step-2-2']`.
