repo: repo
repo_has_fix: true
hidden_tests: hidden
# The tests take a moment, but a wrong patch can keep them from ever ending.
test_command: ulimit -t 3; python -m unittest discover -s hidden_tests -t .
tasks:
  - id: workdays-birthday
    difficulty: easy
    gold_patch: fixes/birthday.patch
    statement: |
      Customers fail our age check on their eighteenth birthday and pass it the day after.

          age(date(2006, 7, 4), date(2024, 7, 4))

      This gives `17`. I expected `18`.

  - id: workdays-sunday-weeks
    difficulty: medium
    gold_patch: fixes/sunday-weeks.patch
    statement: |
      With weeks set to begin on Sunday, my timesheets begin on a Tuesday. Monday weeks are
      fine.

          week_start(date(2024, 3, 14), 6)

      This gives `date(2024, 3, 12)`. I expected `date(2024, 3, 10)`.

  - id: workdays-last-of-month-missing
    difficulty: medium
    gold_patch: fixes/last-of-month-missing.patch
    statement: |
      Some months come out one working day short. January 2024 had 23.

          len(Calendar().in_month(2024, 1))

      This gives `22`. I expected `23`.

  - id: workdays-leap-years
    difficulty: easy
    gold_patch: fixes/leap-years.patch
    statement: |
      February is a day short in leap years.

          days_in_month(2028, 2)

      This gives `28`. I expected `29`.

  - id: workdays-never-overdue
    difficulty: easy
    gold_patch: fixes/never-overdue.patch
    statement: |
      No invoice is ever flagged as overdue, however old it is.

          Calendar().is_overdue(date(2024, 1, 8), 10, date(2024, 6, 3))

      This gives `False`. I expected `True`.

  - id: workdays-february-clamp
    difficulty: medium
    gold_patch: fixes/february-clamp.patch
    statement: |
      Renewing a monthly subscription crashes for people who signed up at the end of a
      month.

          add_months(date(2023, 1, 31), 1)

      This raises `ValueError: day is out of range for month`.
      I expected `date(2023, 2, 28)`.

  - id: workdays-late-payday
    difficulty: easy
    gold_patch: fixes/late-payday.patch
    statement: |
      When a month ends on a weekend, its salaries are scheduled in the next month.

          Calendar().payday(2024, 3)

      This gives `date(2024, 4, 1)`. I expected `date(2024, 3, 29)`.

  - id: workdays-report-dates
    difficulty: medium
    gold_patch: fixes/report-dates.patch
    statement: |
      Our reporting schedule is off in two ways. December lands in a fifth quarter, and the
      meeting on the first Tuesday of the month is a week late.

          quarter(date(2024, 12, 5))

      This gives `5`. I expected `4`.

          nth_weekday(2024, 10, 1, 1)

      This gives `date(2024, 10, 8)`. I expected `date(2024, 10, 1)`.

  - id: workdays-contract-dates
    difficulty: medium
    gold_patch: fixes/contract-dates.patch
    statement: |
      Two dates on a pension contract are wrong. The holder's age is too high before their
      birthday, and a payment due on Saturday 30 November settles in December.

          age(date(1960, 12, 1), date(2024, 6, 1))

      This gives `65`. I expected `63`.

          Calendar().settle(date(2024, 11, 30))

      This gives `date(2024, 12, 2)`. I expected `date(2024, 11, 29)`.

  - id: workdays-late-holiday
    difficulty: hard
    gold_patch: fixes/late-holiday.patch
    statement: |
      A holiday added while the program is running sometimes stays in the month's rota,
      though `is_workday` knows about it.

          office = Calendar()
          rota = office.in_month(2024, 7)
          office.add_holiday(date(2024, 7, 4))
          date(2024, 7, 4) in office.in_month(2024, 7)

      This gives `True`. I expected `False`.

  - id: workdays-reversed-count
    difficulty: hard
    gold_patch: fixes/reversed-count.patch
    statement: |
      I count the working days left until a deadline. Once the deadline has passed, the
      answer no longer says by how much.

          Calendar().count(date(2024, 4, 15), date(2024, 4, 6))

      This gives `0`. I expected `-5`.

  - id: workdays-shift-over-holidays
    difficulty: hard
    gold_patch: fixes/shift-over-holidays.patch
    statement: |
      Delivery estimates are too early for longer lead times. Ten working days from a Monday
      should be the Monday two weeks later.

          Calendar().shift(date(2024, 4, 8), 10)

      This gives `date(2024, 4, 18)`. I expected `date(2024, 4, 22)`.
