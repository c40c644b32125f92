"""A run's metrics in plain words, the verdict first."""

from collections.abc import Iterator
from typing import Any

from pnn_dist.errors import listing

Metrics = dict[str, Any]
DETERMINED = 0.95  # the share of all alternatives that are masked, above which nothing is claimed
UNSUPPORTED = 0.2  # the share of clipped prescriptions above which no gain is claimed


def number(value: float, sign: str = "") -> str:
    """Three significant digits, or the whole number."""
    if abs(value) >= 1000:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.6f}" if 1e-6 <= abs(value) < 1e-4 else f"{value + 0.0:{sign}.3g}"


def interval(gain: dict[str, float]) -> str:
    return f"{number(gain['estimate'], '+')} (95% interval {number(gain['low'], '+')} to {number(gain['high'], '+')})"


def beats_practice(metrics: Metrics) -> bool:
    policy = metrics.get("policy")
    return bool(policy and policy["clipped"] <= UNSUPPORTED and policy["gain_over_observed"]["low"] > 0)


def verdict(metrics: Metrics) -> str:
    if not metrics.get("policy"):
        return (
            "All rows were used for training, so there is no estimate of the gain. "
            "Get one on new rows with `pnn evaluate`."
        )
    if (unseen := metrics["policy"]["clipped"]) > UNSUPPORTED:
        return (
            f"The gain cannot be judged on these rows: for {unseen:.0%} of them, "
            "rows like them hardly ever got what the policy prescribes."
        )
    overlap = metrics["diagnostics"]["overlap"]
    masked = sum(each["masked_rows"] for each in overlap.values()) / metrics["evaluated_rows"] / (len(overlap) - 1)
    if masked > DETERMINED:
        return (
            "This log cannot compare the options: its features all but decide the treatment, "
            "so the policy can only repeat what was done."
        )
    single = metrics["problem"]["best_single"]
    over_single, over_observed = (metrics["policy"][f"gain_over_{name}"] for name in ("best_single", "observed"))
    if beats_practice(metrics):
        practice = "is clearly better than"
    else:
        practice = "is clearly worse than" if over_observed["high"] < 0 else "is not clearly different from"
    if over_single["low"] > 0:
        return (
            f"The policy is clearly better than the best single option, {single!r}, "
            f"and it {practice} observed practice."
        )
    standing = "clearly worse" if over_single["high"] < 0 else "not clearly better"
    return (
        f"The policy is {standing} than the best single option, which is {single!r} for everyone. "
        f"It {practice} observed practice."
    )


def gains(metrics: Metrics) -> Iterator[str]:
    policy, observed = metrics["policy"], metrics["observed"]["value"]
    relative = policy["gain_over_observed"]["estimate"] / abs(observed) if observed else float("inf")
    yield f"Gain for each case, in {metrics['problem']['utility']}, on {metrics['evaluated_rows']:,} held-out rows:"
    share = f", {relative:+.1%} of the observed {number(abs(observed))}" if abs(relative) < 10 else ""
    yield f"  over observed practice       {interval(policy['gain_over_observed'])}{share}"
    yield f"  over the best single option  {interval(policy['gain_over_best_single'])}"
    if "gain_over_against" in policy:
        yield f"  over the other run           {interval(policy['gain_over_against'])}"
    if (tree := metrics.get("tree")) and metrics["problem"]["using"] != "tree":
        yield (
            f"The tree agrees with it on {tree['fidelity']:.0%} of them, "
            f"and gains {interval(tree['gain_over_observed'])} over observed practice."
        )
    given = sorted(((share, label) for label, share in policy["shares"].items() if share), reverse=True)
    yield (
        "It prescribes "
        + ", ".join(f"{label!r} to {share:.0%}" for share, label in given[:6])
        + (", and others." if given[6:] else ".")
    )
    for name, usage in policy["usage"].items():
        by_tree = f", and {number(tree['usage'][name]['used'])} under the tree" if tree else ""
        yield f"The {name} is {number(usage['limit'])}; the held-out rows use {number(usage['used'])}{by_tree}."
    if (cap := metrics["problem"]["max_changed"]) is not None:
        yield f"It changes {policy['changed']:.0%} of the held-out cases, against a cap of {cap:.0%}."


def cautions(metrics: Metrics) -> Iterator[str]:
    problem = metrics["problem"]
    if policy := metrics.get("policy"):
        diagnostics, rows = metrics["diagnostics"], metrics["evaluated_rows"]
        if policy["gain_over_observed"]["low"] > 0 and not problem["known_propensities"]:
            yield (
                f"A hidden confounder would have to explain {policy['robustness']:.1%} of the "
                "remaining variation in both "
                "the treatment and the outcome to erase the gain over observed practice."
            )
        if policy["effective_rows"] < 100:
            yield (
                f"The estimate rests on only {policy['effective_rows']:.0f} effective rows, "
                "so the interval may be too narrow."
            )
        if policy["clipped"] > 0.02:
            yield (
                f"Overlap is weak: for {policy['clipped']:.0%} of the cases, "
                "the estimate rests on the outcome model alone, "
                "so the interval may be too narrow."
            )
        if diagnostics["masked_rows"]:
            masked = {label: each["masked_rows"] / rows for label, each in diagnostics["overlap"].items()}
            shares = [
                f"{label!r} for {masked[label]:.1%}"
                for label in sorted(masked, key=masked.__getitem__)
                if masked[label]
            ]
            yield (
                "Masked among the held-out rows, as cases like them hardly ever got it: "
                + ", ".join(shares[:-7:-1])
                + (", and others." if shares[6:] else ".")
            )
        if diagnostics["off_grid_rows"]:
            yield (
                f"{diagnostics['off_grid_rows'] / rows:.0%} of the held-out rows had a dose outside the grid; "
                "they count as observed practice."
            )
    if "finetune" in metrics and not metrics["finetune"]["epoch"]:
        yield "Fine-tuning did no better on the validation rows, so the encoder stays as it was."
    for option, names in problem["voids"].items():
        yield (
            f"Some values of {listing(names)} practically rule out {option!r}. "
            "If one is only known after the decision, --ignore it."
        )
    if bounds := problem["clipped_to"]:
        yield (
            f"The outcome is heavy-tailed, so training clipped it to between {' and '.join(map(number, bounds))}. "
            "The held-out rows were not clipped."
        )
    for name, share in problem["pooled"].items():
        if share > 0.1:
            yield f"The rarer levels of {name!r} are treated as one, and hold {share:.0%} of the rows."
    if problem["incomplete_rows"]:
        yield f"{problem['incomplete_rows']:,} rows were left out for lack of an outcome, a treatment or weight."
    yield f"Assumed known before the decision: {listing(problem['features'], 40)}."
    for reason in dict.fromkeys(problem["left_out"].values()):
        yield f"Left out, as {reason}: {listing(name for name, why in problem['left_out'].items() if why == reason)}."


def summary(metrics: Metrics) -> str:
    return "\n".join(
        [verdict(metrics), "", *([*gains(metrics), ""] if metrics.get("policy") else []), *cautions(metrics)]
    )
