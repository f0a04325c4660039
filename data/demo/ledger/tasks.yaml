repo: repo
repo_has_fix: true
hidden_tests: hidden
# The tests take a moment, but a wrong patch can keep them from ever ending.
test_command: ulimit -t 3; python -m unittest discover -s hidden_tests -t .
tasks:
  - id: ledger-empty-account
    difficulty: easy
    gold_patch: fixes/empty-account.patch
    statement: |
      I cannot empty an account: paying out its whole balance is refused.

          book = Book()
          book.open("bank", 1000)
          book.open("rent")
          book.transfer("bank", "rent", 1000)

      This raises `InsufficientFundsError: bank`. I expected it to succeed.

  - id: ledger-net-above-gross
    difficulty: easy
    gold_patch: fixes/net-above-gross.patch
    statement: |
      The price before tax comes out higher than the price with tax.

          net_of_tax(11000, 10)

      This gives `12222`. I expected `10000`.

  - id: ledger-ties-to-odd
    difficulty: medium
    gold_patch: fixes/ties-to-odd.patch
    statement: |
      Our totals differ from the bank's by a cent now and then. It only seems to happen on
      an exact half cent.

          discount(1250, 1)

      This gives `1237`. I expected `1238`.

  - id: ledger-negative-transfer
    difficulty: easy
    gold_patch: fixes/negative-transfer.patch
    statement: |
      An empty account can pull money out of another by sending it a negative amount.

          book = Book()
          book.open("bank", 1000)
          book.open("rent")
          book.transfer("rent", "bank", -400)

      This goes through without an error. I expected a `ValueError`.

  - id: ledger-wrong-credit
    difficulty: easy
    gold_patch: fixes/wrong-credit.patch
    statement: |
      A transfer makes money out of nothing: the receiving account ends up with far more
      than was sent.

          book = Book()
          book.open("bank", 1000)
          book.open("rent")
          book.transfer("bank", "rent", 300)
          book.balance("rent")

      This gives `1300`. I expected `300`.

  - id: ledger-division
    difficulty: medium
    gold_patch: fixes/division.patch
    statement: |
      Discounts and fees both come out as a single cent, even on large amounts.

          discount(5000, 20)

      This gives `4999`. I expected `4000`.

          tiered_fee(5000, [(0, 3)])

      This gives `1`. I expected `150`.

  - id: ledger-one-decimal
    difficulty: easy
    gold_patch: fixes/one-decimal.patch
    statement: |
      Amounts from a spreadsheet that drops trailing zeros are imported too low.

          parse_amount("19.9")

      This gives `1909`. I expected `1990`.

  - id: ledger-receipt
    difficulty: medium
    gold_patch: fixes/receipt.patch
    statement: |
      Two faults on our receipts: a coupon for 25% off, up to 5.00, takes off more than
      that, and a line with nothing to pay has a minus sign.

          discount(8000, 25, cap=500)

      This gives `6000`. I expected `7500`.

          format_amount(0)

      This gives `'-0.00'`. I expected `'0.00'`.

  - id: ledger-card-account
    difficulty: medium
    gold_patch: fixes/card-account.patch
    statement: |
      Setting up a card account goes wrong twice. An overdraft lowers what can be spent, and
      the card's fee is negative.

          book = Book()
          book.open("card", 1000, overdraft=250)
          book.available("card")

      This gives `750`. I expected `1250`.

          tiered_fee(2000, [(0, 2)])

      This gives `-40`. I expected `40`.

  - id: ledger-half-done-batch
    difficulty: hard
    gold_patch: fixes/half-done-batch.patch
    statement: |
      When a batch fails part of the way through, its earlier transfers stay booked, so a
      retry pays them twice.

          book = Book()
          book.open("bank", 1000)
          book.open("rent")
          from contextlib import suppress
          with suppress(InsufficientFundsError):
              book.batch([("bank", "rent", 600), ("bank", "rent", 600)])
          book.balance("bank")

      This gives `400`. I expected `1000`.

  - id: ledger-spare-cents
    difficulty: hard
    gold_patch: fixes/spare-cents.patch
    statement: |
      Splitting a bill charged a cent to someone whose weight is zero. Other splits also put
      the odd cent in the wrong place.

          allocate(1000, [0, 1, 2])

      This gives `[1, 333, 666]`. I expected `[0, 333, 667]`.

  - id: ledger-fee-cliff
    difficulty: hard
    gold_patch: fixes/fee-cliff.patch
    statement: |
      The fee drops sharply when a payment just crosses into a cheaper tier. A larger
      payment should never cost less.

          tiers = [(0, 4), (10000, 1)]
          tiered_fee(10000, tiers), tiered_fee(10100, tiers)

      This gives `(400, 101)`. I expected `(400, 401)`.
