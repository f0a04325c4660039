repo: repo
repo_has_fix: true
hidden_tests: hidden
# The tests take a moment, but a wrong patch can keep them from ever ending.
test_command: ulimit -t 3; python -m unittest discover -s hidden_tests -t .
tasks:
  - id: routes-free-edge
    difficulty: easy
    gold_patch: fixes/free-edge.patch
    statement: |
      I cannot model a free shuttle between two terminals.

          Graph([("north", "south", 0)]).edges_from("north")

      This raises `ValueError: cost must not be negative`. I expected `[('south', 0)]`.

  - id: routes-negative-total
    difficulty: easy
    gold_patch: fixes/negative-total.patch
    statement: |
      Routes have negative prices, and the dearer way is chosen.

          graph = Graph([("a", "b", 2), ("b", "c", 2), ("a", "c", 9)])
          cheapest(graph, "a", "c")

      This gives `(-9, ['a', 'c'])`. I expected `(4, ['a', 'b', 'c'])`.

  - id: routes-last-leg
    difficulty: easy
    gold_patch: fixes/last-leg.patch
    statement: |
      `path_cost` quotes less than the legs of the trip add up to.

          Graph([("a", "b", 4), ("b", "c", 5)]).path_cost(["a", "b", "c"])

      This gives `4`. I expected `9`.

  - id: routes-sinks
    difficulty: easy
    gold_patch: fixes/sinks.patch
    statement: |
      `sinks` lists every stop except the end of the line.

          Graph([("a", "b", 1), ("b", "c", 1)]).sinks()

      This gives `['a', 'b']`. I expected `['c']`.

  - id: routes-flat-hops
    difficulty: medium
    gold_patch: fixes/flat-hops.patch
    statement: |
      Asking for the stops one ride away returns the whole line.

          within(Graph([("a", "b", 1), ("b", "c", 1), ("c", "d", 1)]), "a", 1)

      This gives `['b', 'c', 'd']`. I expected `['b']`.

  - id: routes-reverse
    difficulty: easy
    gold_patch: fixes/reverse.patch
    statement: |
      I reverse my dependency graph to see what uses a library, and find nothing.

          Graph([("app", "lib", 1)]).reverse().edges_from("lib")

      This gives `[]`. I expected `[('app', 1)]`.

  - id: routes-too-many-hops
    difficulty: medium
    gold_patch: fixes/too-many-hops.patch
    statement: |
      `hops` sometimes reports more rides than are needed when there are two ways to a stop.

          rides = ["ab", "ac", "bd", "ce", "ed"]
          hops(Graph((x, y, 1) for x, y in rides), "a")["d"]

      This gives `3`. I expected `2`.

  - id: routes-fares-and-radius
    difficulty: medium
    gold_patch: fixes/fares-and-radius.patch
    statement: |
      Two problems with a bus map. Where two lines join the same stops I am quoted the
      higher fare, and a search by distance leaves out its outermost stops.

          cheapest(Graph([("a", "b", 3), ("a", "b", 8)]), "a", "b")

      This gives `(8, ['a', 'b'])`. I expected `(3, ['a', 'b'])`.

          within(Graph([("a", "b", 1), ("b", "c", 1)]), "a", 2)

      This gives `['b']`. I expected `['b', 'c']`.

  - id: routes-build-plan
    difficulty: medium
    gold_patch: fixes/build-plan.patch
    statement: |
      Build planning is unsafe. Circular dependencies are silently dropped from the order,
      and jobs that depend on each other share a stage.

          topological_order(Graph([("a", "b", 1), ("b", "c", 1), ("c", "b", 1)]))

      This gives `['a']`. I expected a `CycleError`.

          stages(Graph([("compile", "link", 1)]))

      This gives `[['compile', 'link']]`. I expected `[['compile'], ['link']]`.

  - id: routes-removed-node
    difficulty: hard
    gold_patch: fixes/removed-node.patch
    statement: |
      Searches crash after I close a station.

          graph = Graph([("a", "b", 1), ("a", "c", 1)])
          graph.remove_node("b")
          hops(graph, "a")

      This raises `KeyError: 'b'`. I expected `{'a': 0, 'c': 1}`.

  - id: routes-dear-direct-route
    difficulty: hard
    gold_patch: fixes/dear-direct-route.patch
    statement: |
      `cheapest` takes an expensive direct flight though changing planes costs far less.

          graph = Graph([("home", "away", 90), ("home", "hub", 20), ("hub", "away", 30)])
          cheapest(graph, "home", "away")

      This gives `(90, ['home', 'away'])`. I expected `(50, ['home', 'hub', 'away'])`.

  - id: routes-split-components
    difficulty: hard
    gold_patch: fixes/split-components.patch
    statement: |
      Two programs that share a library come out as separate components, with the library in
      both.

          components(Graph([("cli", "lib", 1), ("gui", "lib", 1)]))

      This gives `[['cli', 'lib'], ['gui', 'lib']]`. I expected `[['cli', 'gui', 'lib']]`.
