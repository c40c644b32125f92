import pytest

from pnn_dist.evaluate.verdict import Verdict

UP, EVEN, DOWN, SAME = ({"estimate": (a + b) / 2, "low": a, "high": b} for a, b in [(1, 2), (-1, 2), (-2, -1), (0, 0)])


def verdict(single, observed, *, broken=(), deterministic=False, clipped=0, cap=None, **more):
    shares = {"shares": {"a": 1, "b": 0}}
    gains = {"gain_over_best_single": single, "gain_over_observed": observed, "clipped": clipped, "usage": {}}
    return Verdict.of(
        {
            "policy": gains | shares | more,
            "best_single": shares | {"changed": 0.5},
            "observed": {"limits_broken": broken},
            "diagnostics": {"deterministic": deterministic},
            "problem": {"best_single": "a", "max_changed": cap},
        }
    )


@pytest.mark.parametrize(
    ("found", "opening", "promotable"),
    [
        (verdict(UP, UP), "The policy is clearly better than the best single option", True),
        (verdict(UP, EVEN), "The policy is clearly better than the best single option", False),
        (verdict(EVEN, UP), "The policy is not clearly better than the best single option", True),
        (verdict(DOWN, UP), "The policy is clearly worse than the best single option", False),
        (verdict(DOWN, UP, cap=0.4), "The policy limits its changes", True),
        (verdict(SAME, UP), "Give everyone 'a'.", True),
        (verdict(SAME, DOWN), "Observed practice is clearly better than the best single option", False),
        (verdict(UP, UP, deterministic=True), "This log cannot compare the options", False),
        (verdict(UP, UP, clipped=0.5), "The gain cannot be judged", False),
        (verdict(UP, UP, gain_over_random=EVEN), "The policy is not clearly better than random allocation", True),
        (verdict(UP, DOWN, gain_over_random=UP), "The policy is clearly better than random allocation", False),
        (verdict(UP, DOWN, gain_over_random=UP, broken=["budget"]), "The policy is clearly better than random", True),
        (verdict(UP, DOWN, gain_over_random=DOWN, broken=["budget"]), "The policy is clearly worse than random", False),
    ],
)
def test_the_sentence_and_the_gate_follow_the_intervals(found, opening, promotable):
    assert found.sentence.startswith(opening) and found.promotable == promotable


def test_a_run_of_format_1_that_could_not_compare_still_cannot():
    metrics = {"verdict": "This log cannot compare the options.", "policy": {"clipped": 0}, "diagnostics": {}}
    assert Verdict.of(metrics).finding == "no_overlap"
