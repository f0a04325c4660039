from hypothesis import given
from hypothesis import strategies as st

from evoshard.sandboxes.output import BoundedOutput


@given(st.lists(st.binary(max_size=40), max_size=5))
def test_output_within_the_bound_is_kept_whole(chunks):
    output = BoundedOutput(100)
    for chunk in chunks:
        output.write(chunk)
    assert (output.value(), output.truncated) == (b"".join(chunks), False)


@given(st.integers(50, 5000))
def test_markers_and_results_survive_any_flood(chunk_size):
    noise = b"zzzzzzz\n" * 5000
    wanted = [b"first", b">>>>> Start Test Output", b"PASSED a.py::x", b"x (m.T) ... ok", b"last"]
    stream = noise.join(line + b"\n" for line in wanted)
    output = BoundedOutput(4000)
    for start in range(0, len(stream), chunk_size):
        output.write(stream[start : start + chunk_size])
    assert output.truncated
    assert [line for line in output.value().split(b"\n") if line in wanted] == wanted
    assert len(output.value()) < 20_000


def test_a_flood_of_results_or_one_endless_line_is_bounded_too():
    for flood in (b"PASSED x\n" * 100, b">>>>> \n" * 100, b"x" * 900):
        output = BoundedOutput(4000)
        for _ in range(1000):
            output.write(flood)
        assert len(output.value()) < 20_000
