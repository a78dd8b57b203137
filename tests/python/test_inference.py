"""What `check` learns from an example and a reference."""

import os

import pytest
import torch
import torch.nn.functional as F
import warpfuzz


def inferred(capsys, function, *args, **options):
    """Checks a function against itself, and returns what was printed."""
    report = warpfuzz.check(function, function, args, **options)
    assert report.passed >= 25, report
    return " ".join(capsys.readouterr().out.split())


def test_equal_axes_are_one_dim_until_the_reference_takes_them_apart(capsys):
    said = inferred(capsys, lambda a, b: a @ b, torch.randn(8, 8), torch.randn(8, 8))
    assert "a: f32 [a_0, a_1]" in said and "b: f32 [a_1, b_1]" in said and "y: f32 [a_0, b_1]" in said
    assert "a_0 * a_1 * b_1" in said


def test_an_axis_that_the_reference_only_cuts_short_stays_equal_to_its_twin(capsys):
    assert "table: f32 [x_0]" in inferred(capsys, lambda x, table: x * table[: len(x)], torch.randn(6), torch.randn(6))


@pytest.mark.skipif(torch.__version__ < "2.5", reason="needs `enable_gqa`")
def test_grouped_attention_gets_valid_heads(capsys):
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, is_causal=True)

    said = inferred(capsys, attention, torch.randn(3, 8, 16, 32), torch.randn(3, 2, 16, 32), torch.randn(3, 2, 16, 32))
    assert "v: f32 [q_0, k_1, q_2, v_3]" in said and "q_1 % k_1 == 0" in said


def test_an_axis_of_one_is_not_mistaken_for_a_broadcast(capsys):
    said = inferred(capsys, lambda a, b: a * b, torch.randn(1, 6), torch.randn(1, 6))
    assert "b: f32 [a_0, a_1]" in said


def test_an_axis_that_the_reference_holds_fixed_stays_fixed(capsys):
    weight = torch.randn(6, 3)
    assert "x: f32 [x_0, 6]" in inferred(capsys, lambda x: x @ weight, torch.randn(4, 6))


def test_a_step_is_learnt_though_another_limit_rules_some_multiples_out(capsys):
    def grouped(x, offsets):
        return x.unflatten(0, (len(offsets.unflatten(0, (-1, 18))), -1)).sum() + offsets

    assert "offsets_0 % 18 == 0" in inferred(capsys, grouped, torch.randn(4), torch.randn(18), cases=200)


def test_multiples_ratios_and_least_sizes_are_learnt(capsys):
    assert "x_1 % 2 == 0" in inferred(capsys, lambda x: F.glu(x, 1), torch.randn(3, 8))
    said = inferred(capsys, lambda x, w: x * w.repeat(2), torch.randn(3, 8), torch.randn(4))
    assert "x: f32 [x_0, 2 * w_0]" in said
    said = inferred(capsys, lambda x: F.max_pool1d(x, 5, 3), torch.randn(2, 20))
    assert "x_1 >= 5" in said and "y: f32 [x_0, (x_1 + 1) / 3 - 1]" in said


def test_integers_keep_their_range_and_indices_follow_their_table(capsys):
    assert "values in [3, 8)" in inferred(capsys, lambda x, k: x * k, torch.randn(5), torch.arange(3, 8))
    said = inferred(capsys, lambda table, ids: table[ids], torch.randn(10, 4), torch.tensor([0, 7, 2]))
    assert "values in [0, table_0)" in said
    said = inferred(capsys, F.cross_entropy, torch.randn(3, 9), torch.tensor([4, -100, 2]), layouts="contiguous")
    assert "also -100" in said


def segment_sums(x, starts):
    return torch.stack([x[start:end].sum(0) for start, end in zip(starts[:-1], starts[1:])])


def test_an_example_of_offsets_is_recognised(capsys):
    said = inferred(capsys, segment_sums, torch.randn(9, 2), torch.tensor([0, 2, 2, 9], dtype=torch.int32))
    assert "offsets from 0 to x_0" in said and "y: f32 [starts_0 - 1, x_1]" in said


def test_floats_keep_their_range_only_if_the_reference_insists(capsys):
    said = inferred(capsys, F.binary_cross_entropy, torch.tensor([0.25, 0.5, 0.75]), torch.tensor([0.0, 1.0, 1.0]))
    assert "values from 0.25 to 0.75" in said
    with pytest.raises(warpfuzz.Finding):
        warpfuzz.check(lambda x: x * 1, torch.relu, (torch.rand(4, 4),))


def test_only_dims_that_can_be_cut_are_separable(capsys):
    assert "separable x_0 " in inferred(capsys, lambda x: x.softmax(1), torch.randn(4, 6)).replace(",", " ,")
    assert "separable x_0" not in inferred(capsys, lambda x: x * torch.arange(len(x)), torch.randn(4))


@pytest.mark.slow
def test_a_wrong_value_far_into_a_large_case_is_found_with_nothing_declared():
    def late(x):
        y = x.softmax(1)
        y[2**21 :] = 0
        return y

    with pytest.raises(warpfuzz.Finding) as found:
        warpfuzz.check(
            late, lambda x: x.softmax(1), (torch.empty(2**24, 2, device="meta"),), cases=1, max_memory="1GiB"
        )
    # Shrinking gathers all factors into one dim, and may run out of time before it has halved that.
    rows, cols = found.value.dims.values()
    assert found.value.kind == "mismatch" and rows > 2**21 and rows * cols <= 2**25


def test_a_case_that_the_reference_turns_down_never_reaches_the_function():
    def reference(x):
        if len(x) % 7 == 3:
            raise ValueError("unlucky")
        return x + 1

    report = warpfuzz.check(lambda x: x + 1 + (len(x) % 7 == 3), reference, (torch.randn(4),))
    assert report.skipped > 0 and report.passed > 25


def test_a_rare_invalid_case_in_a_group_gives_no_finding(tmp_path):
    counter = tmp_path / "calls"
    counter.touch()

    def is_invalid(x):
        return len(x) == 3 and counter.stat().st_size > 300

    def reference(x):
        if is_invalid(x):
            raise ValueError("unlucky")
        return x + 1

    def fn(x):
        with counter.open("a") as file:
            file.write("!" if is_invalid(x) else ".")
        return os.abort() if is_invalid(x) else x + 1

    report = warpfuzz.check(fn, reference, (torch.randn(4),), cases=500, max_memory="1KiB")
    assert report.skipped > 0 and report.passed > 400
    assert counter.read_text().count("!") == (len(os.sched_getaffinity(0)) > 1)


def test_a_reference_may_name_a_gpu_and_a_wider_type():
    def reference(x):
        return (x.float() + torch.ones(1, device="cuda")).cuda()

    assert warpfuzz.check(lambda x: x + 1, reference, (torch.randn(4).bfloat16(),)).passed > 25
    with pytest.raises(warpfuzz.Finding, match="is f64"):
        warpfuzz.check(lambda x: x.double() + 1, reference, (torch.randn(4),))


@pytest.mark.slow
def test_a_large_case_that_the_reference_turns_down_only_with_values_is_no_finding():
    def doubled(x):
        if len(x) > 1 << 24 and not x.is_meta:
            raise RuntimeError("too long; please report a bug")
        return x + x

    options = {"require": "x_0 < 20000 || x_0 == 2**24 + 1", "max_memory": "1GiB", "layouts": "contiguous", "cases": 12}
    x = torch.randn(5, dtype=torch.bfloat16)
    assert warpfuzz.check(doubled, doubled, (x,), **options).skipped > 0
    with pytest.raises(warpfuzz.Finding, match="too long"):
        warpfuzz.check(doubled, lambda x: x + x, (x,), **options)
