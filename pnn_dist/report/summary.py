"""A run's metrics in plain words, the verdict first."""

from collections.abc import Iterator

from pnn_dist.display.numbers import interval, number
from pnn_dist.errors import listing
from pnn_dist.evaluate.verdict import Metrics, Verdict

UNEXPLORED = 0.01  # the share of cases from which a masked option that the model favours is worth a mention


def gains(metrics: Metrics) -> Iterator[str]:
    policy, observed = metrics["policy"], metrics["observed"]["value"]
    relative = policy["gain_over_observed"]["estimate"] / abs(observed) if observed else float("inf")
    rows = "rows" if metrics["problem"].get("learnt_rows", 0) is None else "held-out rows"
    yield f"Gain for each case, in {metrics['problem']['utility']}, on {metrics['evaluated_rows']:,} {rows}:"
    share = f", {relative:+.1%} of the observed {number(abs(observed))}" if abs(relative) < 10 else ""
    if "gain_over_random" in policy and Verdict.of(metrics).finding != "one_option":
        yield f"  over random allocation       {interval(policy['gain_over_random'])}, at the same spend"
    yield f"  over observed practice       {interval(policy['gain_over_observed'])}{share}"
    if any(policy["gain_over_best_single"].values()):
        yield f"  over the best single option  {interval(policy['gain_over_best_single'])}"
    if "gain_over_against" in policy:
        yield f"  over the other run           {interval(policy['gain_over_against'])}"
    if (
        (tree := metrics.get("tree"))
        and metrics["problem"]["using"] != "tree"
        and any(tree["gain_over_best_single"].values())
    ):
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
        yield (
            f"The {name} is {number(usage['limit'])}; the held-out rows use {number(usage['used'])}{by_tree}. "
            f"Observed practice used {number(metrics['observed']['usage'][name])}."
        )
    if (cap := metrics["problem"]["max_changed"]) is not None:
        yield f"It changes {policy['changed']:.0%} of the held-out cases, against a cap of {cap:.0%}."


def _rows(problem: Metrics) -> Iterator[str]:
    """Which rows count, and which count together."""
    if (learnt := problem.get("learnt_rows", 0)) is None:
        yield "This model was saved with no record of the rows that it learnt from, so these are taken to be new."
    elif learnt:
        yield f"{learnt:,} rows were left out, as a model learnt from them or from the same cases."
    for at, names in enumerate(problem["groups"] if problem["groups_found"] else []):
        kept = "Each such group is kept in one part and one fold, and the" if at == 0 else "The"
        yield f"Rows with the same {listing(names)} are not independent. {kept} intervals are clustered on them."


def cautions(metrics: Metrics) -> Iterator[str]:
    problem = metrics["problem"]
    yield from _rows(problem)
    if (verdict := Verdict.of(metrics)).finding == "no_overlap" and not problem["groups"]:
        yield "If the rows are repeats of cases that each got a random option, add their id and name it with --group."
    if verdict.is_judged:
        policy = metrics["policy"]
        diagnostics, rows = metrics["diagnostics"], metrics["evaluated_rows"]
        if policy["gain_over_observed"]["low"] > 0 and not problem["known_propensities"]:
            yield (
                f"A hidden confounder would have to explain {policy['robustness']:.1%} of the "
                "remaining variation in both "
                "the treatment and the outcome to erase the gain over observed practice."
            )
        if policy["effective_rows"] < 100:
            yield f"The estimate rests on only {policy['effective_rows']:.0f} effective rows."
        if policy["clipped"] > 0.02:
            yield (
                f"Overlap is weak: for {policy['clipped']:.0%} of the cases, "
                "the estimate rests mostly on the outcome model. The interval is wider to allow for that."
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
    for names in dict.fromkeys(map(tuple, problem["gaps"].values())):
        options = listing(option for option, its in problem["gaps"].items() if tuple(its) == names)
        yield f"Some values of {listing(names)} practically rule out {options}."
    unexplored = metrics.get("search", {}).get("unexplored", {}).items()
    for option, found in sorted(unexplored, key=lambda each: -each[1]["share"] * each[1]["gain"])[:3]:
        if found["share"] >= UNEXPLORED:
            yield (
                f"For {found['share']:.0%} of cases {option!r} is masked, though the model expects it to gain "
                f"{number(found['gain'], '+')} each. That is unproven: explore it on some of them first."
            )
    if problem["tree_breaks"]:
        yield f"The tree breaks the {' and the '.join(problem['tree_breaks'])}, so it explains but does not prescribe."
    if bounds := problem["clipped_to"]:
        yield (
            f"The outcome is heavy-tailed, so training clipped it to between {' and '.join(map(number, bounds))}. "
            "Each option's mean got back what that took from it, and the held-out rows were not clipped."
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
    """A gain that the log cannot support is not shown."""
    verdict = Verdict.of(metrics)
    return "\n".join([verdict.sentence, "", *([*gains(metrics), ""] if verdict.is_judged else []), *cautions(metrics)])
