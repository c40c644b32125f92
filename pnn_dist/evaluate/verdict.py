"""The one judgement of a policy, from which the summary, the report's headline and the promotion gate all come."""

from typing import Any, Literal

from pnn_dist.data.propensities import CANNOT_COMPARE
from pnn_dist.spec import Settings

Metrics = dict[str, Any]
Standing = Literal["clearly better than", "not clearly better than", "clearly worse than"]
Finding = Literal["no_estimate", "no_overlap", "unsupported", "one_option", "better", "unclear", "worse"]

UNSUPPORTED = 0.2  # the share of prescriptions that may rest on the outcome model alone
BETTER: Standing = "clearly better than"
UNCLEAR: Standing = "not clearly better than"
WORSE: Standing = "clearly worse than"


def standing(gain: dict[str, float]) -> Standing:
    """Where a gain's 95% interval lies."""
    return BETTER if gain["low"] > 0 else WORSE if gain["high"] < 0 else UNCLEAR


def _everyone(metrics: Metrics) -> str:
    single = metrics["problem"]["best_single"]
    if metrics.get("policy") and (share := metrics["policy"]["shares"][single]) < 1 - 1e-9:
        return f"Give everyone {single!r} where it is allowed ({share:.0%} of cases), and the next best elsewhere."
    return f"Give everyone {single!r}."


def _single_option(metrics: Metrics) -> str:
    single = metrics["problem"]["best_single"]
    who = "for everyone" if metrics["best_single"]["shares"][single] > 0.99 else "wherever it is allowed"
    return f"the best single option, which is {single!r} {who}"


def _single_keeps_to_limits(metrics: Metrics) -> bool:
    single, problem = metrics["best_single"], metrics["problem"]
    over_cap = problem.get("max_changed") is not None and single["changed"] > problem["max_changed"]
    overspent = any(each["used"] > 1.1 * each["limit"] for each in single.get("usage", {}).values())
    return not (over_cap or problem.get("change_penalty") or (overspent and "gain_over_random" in metrics["policy"]))


def _comparison(metrics: Metrics) -> tuple[Finding, str]:
    """How the policy compares with the policies that need no model."""
    policy = metrics["policy"]
    if not any(policy["gain_over_best_single"].values()):
        limited = " within the limits" if policy["usage"] else ""
        return "one_option", f"{_everyone(metrics)} Nothing in the data favours treating cases differently{limited}."
    rivals = {}
    if "gain_over_random" in policy:
        rivals["random allocation at the same spend"] = standing(policy["gain_over_random"])
    if _single_keeps_to_limits(metrics):
        rivals[_single_option(metrics)] = standing(policy["gain_over_best_single"])
    findings: dict[Standing, Finding] = {WORSE: "worse", UNCLEAR: "unclear", BETTER: "better"}
    if not rivals:
        sentence = "The policy limits its changes, so one option for everyone is no fair comparison."
        return findings[standing(policy["gain_over_observed"])], sentence
    worst = next(each for each in findings if each in rivals.values())
    rival = next(name for name, each in rivals.items() if each == worst)
    return findings[worst], f"The policy is {worst} {rival}."


class Verdict(Settings):
    finding: Finding
    """How the policy compares with one option for everyone, and under limits with random allocation."""
    sentence: str
    promotable: bool = False
    """Whether the evidence supports putting the policy in the place of observed practice."""

    @property
    def is_judged(self) -> bool:
        """Whether the log supports an estimate of the gain at all."""
        return self.finding not in ("no_estimate", "no_overlap", "unsupported")

    @classmethod
    def of(cls, metrics: Metrics) -> "Verdict":
        """Judge the content of a `metrics.json`."""
        if not (policy := metrics.get("policy")):
            sentence = (
                "All rows were used for training, so there is no estimate of the gain. "
                "Get one on new rows with `pnn evaluate`."
            )
            is_single = metrics.get("search", {}).get("winner") == "single_option"
            return cls(finding="no_estimate", sentence=f"{_everyone(metrics)} {sentence}" if is_single else sentence)
        diagnostics = metrics["diagnostics"]
        # A run of format 1 recorded this only in its sentence.
        if diagnostics.get("deterministic", metrics.get("verdict", "").startswith("This log cannot compare")):
            return cls(finding="no_overlap", sentence=CANNOT_COMPARE)
        if policy["clipped"] > UNSUPPORTED:
            sentence = (
                f"The gain cannot be judged on these rows: for {policy['clipped']:.0%} of them, "
                "rows like them hardly ever got what the policy prescribes."
            )
            return cls(finding="unsupported", sentence=sentence)

        finding, sentence = _comparison(metrics)
        practice = standing(policy["gain_over_observed"])
        broken = metrics["observed"].get("limits_broken")
        if finding == "one_option" and practice == WORSE and not broken:
            return cls(finding="worse", sentence=f"Observed practice is clearly better than {_single_option(metrics)}.")
        sentence += f" It is {'not clearly different from' if practice == UNCLEAR else practice} observed practice"
        promotable = practice == BETTER
        if broken:
            sentence += f", which went beyond the {' and the '.join(broken)}"
            sentence += "" if promotable else " and so is no fair comparison"
            gains = (policy[name] for name in ("gain_over_best_single", "gain_over_random") if name in policy)
            promotable |= finding == "one_option" or BETTER in map(standing, gains)
        return cls(finding=finding, sentence=f"{sentence}.", promotable=promotable and finding != "worse")
