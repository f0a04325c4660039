repo: repo
repo_has_fix: true
hidden_tests: hidden
# The tests take a moment, but a wrong patch can keep them from ever ending.
test_command: ulimit -t 3; python -m unittest discover -s hidden_tests -t .
tasks:
  - id: spans-exact-fit
    difficulty: easy
    gold_patch: fixes/exact-fit.patch
    statement: |
      `first_fit` passes over a free slot that is just the size I ask for, so my schedule is
      left with holes.

          SpanSet([Span(3, 5)]).first_fit(3, Span(0, 20))

      This gives `Span(start=5, end=8)`. I expected `Span(start=0, end=3)`.

  - id: spans-pad-moves-span
    difficulty: easy
    gold_patch: fixes/pad-moves-span.patch
    statement: |
      Padding a span moves it to the right instead of making it wider.

          Span(10, 20).pad(3)

      This gives `Span(start=13, end=23)`. I expected `Span(start=7, end=23)`.

  - id: spans-last-page-dropped
    difficulty: easy
    gold_patch: fixes/last-page-dropped.patch
    statement: |
      Pages go missing when I parse a print selection. Single pages vanish altogether.

          format_pages(parse_pages("1-5,9"))

      This gives `'1-4'`. I expected `'1-5,9'`.

  - id: spans-covers-too-much
    difficulty: easy
    gold_patch: fixes/covers-too-much.patch
    statement: |
      A span claims to cover another that it does not even touch.

          Span(0, 5).covers(Span(10, 12))

      This gives `True`. I expected `False`.

  - id: spans-remove-keeps-points
    difficulty: medium
    gold_patch: fixes/remove-keeps-points.patch
    statement: |
      Taking a stretch out of the middle of a set leaves its points in there.

          free = SpanSet([Span(0, 24)])
          free.remove(Span(9, 17))
          12 in free

      This gives `True`. I expected `False`.

  - id: spans-gaps-empty
    difficulty: medium
    gold_patch: fixes/gaps-empty.patch
    statement: |
      No free time is found in a day that has just one meeting.

          list(SpanSet([Span(10, 11)]).gaps(Span(9, 17)))

      This gives `[]`. I expected `[Span(start=9, end=10), Span(start=11, end=17)]`.

  - id: spans-membership
    difficulty: easy
    gold_patch: fixes/membership.patch
    statement: |
      `in` stops finding points once a set has two separate spans.

          2 in SpanSet([Span(0, 5), Span(10, 15)])

      This gives `False`. I expected `True`.

  - id: spans-boundaries
    difficulty: medium
    gold_patch: fixes/boundaries.patch
    statement: |
      Two things go wrong where one span stops and the next begins: the end counts as a
      member, and back-to-back spans are not joined.

          5 in Span(0, 5)

      This gives `True`. I expected `False`.

          list(SpanSet([Span(0, 5), Span(5, 9)]))

      This gives `[Span(start=0, end=5), Span(start=5, end=9)]`.
      I expected `[Span(start=0, end=9)]`.

  - id: spans-overshoot
    difficulty: medium
    gold_patch: fixes/overshoot.patch
    statement: |
      I split a print job into batches and label them. The batches are the wrong size, and
      labels name a page that is not in the set.

          Span(1, 6).chunks(3)

      This gives `[Span(start=1, end=6), Span(start=4, end=7)]`.
      I expected `[Span(start=1, end=4), Span(start=4, end=6)]`.

          format_pages(SpanSet([Span(4, 7)]))

      This gives `'4-7'`. I expected `'4-6'`.

  - id: spans-stale-size
    difficulty: hard
    gold_patch: fixes/stale-size.patch
    statement: |
      My count of free seats sometimes stays the same after a booking, though listing the
      set shows the seats are gone.

          seats = SpanSet([Span(0, 50)])
          before = seats.size()
          seats.remove(Span(0, 8))
          before, seats.size()

      This gives `(50, 50)`. I expected `(50, 42)`.

  - id: spans-union-changes-operand
    difficulty: hard
    gold_patch: fixes/union-changes-operand.patch
    statement: |
      After I work out the combined selection of two chapters, the first chapter has gained
      pages.

          first = parse_pages("1-3")
          both = first.union(parse_pages("8-9"))
          format_pages(first)

      This gives `'1-3,8-9'`. I expected `'1-3'`.

  - id: spans-peak-overcounts
    difficulty: hard
    gold_patch: fixes/peak-overcounts.patch
    statement: |
      `peak_overlap` tells me to book more rooms than I need. Here no more than two meetings
      ever run at once.

          peak_overlap([Span(9, 17), Span(10, 11), Span(12, 13), Span(14, 15)])

      This gives `4`. I expected `2`.
