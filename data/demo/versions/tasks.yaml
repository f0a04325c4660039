repo: repo
repo_has_fix: true
hidden_tests: hidden
# The tests take a moment, but a wrong patch can keep them from ever ending.
test_command: ulimit -t 3; python -m unittest discover -s hidden_tests -t .
tasks:
  - id: versions-at-most
    difficulty: easy
    gold_patch: fixes/at-most.patch
    statement: |
      I capped a dependency at the last release that works for me, and that very release is
      refused.

          Range("<=2.7.1").allows(parse("2.7.1"))

      This gives `False`. I expected `True`.

  - id: versions-extra-label
    difficulty: medium
    gold_patch: fixes/extra-label.patch
    statement: |
      Some pre-releases are ordered wrongly. `beta.1` follows plain `beta`, yet no update is
      reported.

          outdated({"app": "2.0.0-beta"}, {"app": "2.0.0-beta.1"})

      This gives `[]`. I expected `['app']`.

  - id: versions-caret-zero-zero
    difficulty: medium
    gold_patch: fixes/caret-zero-zero.patch
    statement: |
      A caret requirement on a very early package matches nothing, not even the version it
      names.

          best_match("^0.0.4", ["0.0.3", "0.0.4", "0.0.5"])

      This gives `None`. I expected `'0.0.4'`.

  - id: versions-stable-candidate
    difficulty: easy
    gold_patch: fixes/stable-candidate.patch
    statement: |
      Release candidates and 0.x versions both show up in my list of stable releases.

          parse("3.0.0-rc.1").is_stable()

      This gives `True`. I expected `False`.

          parse("0.4.0").is_stable()

      This gives `True`. I expected `False`.

  - id: versions-minor-bump
    difficulty: easy
    gold_patch: fixes/minor-bump.patch
    statement: |
      A minor bump took my version number backwards.

          str(parse("2.7.1").bump("minor"))

      This gives `'2.2.0'`. I expected `'2.8.0'`.

  - id: versions-outdated-misses
    difficulty: easy
    gold_patch: fixes/outdated-misses.patch
    statement: |
      `outdated` misses the package that needs an upgrade and names one that is ahead of the
      index.

          outdated({"old": "1.0.0", "dev": "3.0.0"}, {"old": "1.2.0", "dev": "2.0.0"})

      This gives `['dev']`. I expected `['old']`.

  - id: versions-trailing-newline
    difficulty: easy
    gold_patch: fixes/trailing-newline.patch
    statement: |
      A version read straight from a VERSION file is rejected.

          str(parse("4.1.0\n"))

      This raises `ValueError: not a version: '4.1.0\n'`. I expected `'4.1.0'`.

  - id: versions-release-script
    difficulty: medium
    gold_patch: fixes/release-script.patch
    statement: |
      My release script trips twice on 1.4.2: it is not considered stable, and a patch bump
      leaves it where it was.

          parse("1.4.2").is_stable()

      This gives `False`. I expected `True`.

          str(parse("1.4.2").bump("patch"))

      This gives `'1.4.2'`. I expected `'1.4.3'`.

  - id: versions-resolver-choice
    difficulty: medium
    gold_patch: fixes/resolver-choice.patch
    statement: |
      Resolution picks the wrong releases. Versions beyond my upper limit are allowed, and
      even with a single term I do not get the newest match.

          Range(">=1.0.0 <2.0.0").allows(parse("5.0.0"))

      This gives `True`. I expected `False`.

          best_match(">=1.0.0", ["1.0.0", "1.3.0"])

      This gives `'1.0.0'`. I expected `'1.3.0'`.

  - id: versions-tenth-candidate
    difficulty: hard
    gold_patch: fixes/tenth-candidate.patch
    statement: |
      Since we published our tenth release candidate, people keep getting the ninth.

          best_match(">=3.0.0-rc.1", ["3.0.0-rc.9", "3.0.0-rc.10"])

      This gives `'3.0.0-rc.9'`. I expected `'3.0.0-rc.10'`.

  - id: versions-caret-before-one
    difficulty: hard
    gold_patch: fixes/caret-before-one.patch
    statement: |
      A caret requirement pulled in a breaking release of a package that has not reached
      1.0.0.

          best_match("^0.4.1", ["0.4.1", "0.4.7", "0.5.0"])

      This gives `'0.5.0'`. I expected `'0.4.7'`.

  - id: versions-unwanted-prerelease
    difficulty: hard
    gold_patch: fixes/unwanted-prerelease.patch
    statement: |
      I got an alpha of the next major version without ever asking for pre-releases.

          best_match("^1.2.0", ["1.2.0", "1.8.0", "2.0.0-alpha.1"])

      This gives `'2.0.0-alpha.1'`. I expected `'1.8.0'`.
