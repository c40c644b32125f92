"""The one prescribing path: encode, score, mask, adjust, choose."""

import html
import json
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from pnn_dist import storage
from pnn_dist.bundle.familiarity import Familiarity
from pnn_dist.data import files, frames
from pnn_dist.data.columns import ROW, CellError, Column, typed
from pnn_dist.data.eligibility import eligible
from pnn_dist.data.fingerprints import Sketch
from pnn_dist.data.options import Options
from pnn_dist.data.schema import Schema
from pnn_dist.embed.models import Pinned
from pnn_dist.embed.tabular import Encoding, with_vectors
from pnn_dist.errors import InputError, listing, suggesting_keywords
from pnn_dist.policy.choice import Prices, adjusted
from pnn_dist.policy.network import Network
from pnn_dist.rewards.support import Support
from pnn_dist.rules.text import TreeFormatter
from pnn_dist.rules.tree import Tree
from pnn_dist.spec import Settings, Spec

if TYPE_CHECKING:  # they load SciPy's optimisers, which only a model with limits needs
    from pnn_dist.policy.limits import Limits
    from pnn_dist.policy.rationing import Rationing, Scores

Using = Literal["network", "tree"]
Scoring = Using | Literal["single"]  # the last gives everyone the best single option
Frame = TypeVar("Frame")


class Card(Settings):
    """All of a bundle that is not an array."""

    spec: Spec
    table: Schema
    options: Options
    encoders: dict[str, Pinned]
    """By text or image column."""
    prices: Prices
    """In the units of the network's logits."""
    single: list[float]
    """Scores that give everyone the best single option."""
    tree: Tree | None = None
    tree_breaks: list[str] = []
    """The limits that the tree does not keep to. With any, it explains the policy but does not prescribe."""
    using: Using = "network"
    """Which of the two prescribes, unless a caller says otherwise."""

    @classmethod
    def blank(cls, spec: Spec, table: Schema, options: Options, encoders: dict[str, Pinned]) -> "Card":
        """The card of a model that has yet to learn."""
        zeros = [0.0] * len(options)
        return cls(
            spec=spec,
            table=table,
            options=options,
            encoders=encoders,
            prices=Prices(options=zeros),
            single=zeros,
        )


class CardChanges(TypedDict, total=False):
    spec: Spec
    encoders: dict[str, Pinned]
    prices: Prices
    single: list[float]
    tree: Tree
    tree_breaks: list[str]


@dataclass(frozen=True, repr=False)
class Bundle:
    """A fitted policy, as `fit` and `load` return it. For tables it needs neither Ray nor torch.

    Attributes
    ----------
    id
        A digest of the saved model.
    metrics
        The verdict, the gains with their intervals and the diagnostics, as in the run's `metrics.json`.
    columns
        The columns that a row must have.

    Examples
    --------
    >>> import pnn_dist
    >>> pnn_dist.load("runs/mailing")  # doctest: +ELLIPSIS
    <pnn-dist model ...: chooses among 'coupon', 'none' to raise 'spend', from 2 columns>
    """

    card: Card
    encoding: Encoding
    support: Support
    network: Network
    id: str = ""
    """A digest of the saved bundle."""
    folder: str = ""
    carries_hub_models: bool = False
    sketch: Sketch | None = None
    """Of the rows that it learnt from. A bundle of format 1 has none."""
    _encoders: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_encoders": {}}

    def with_card(self, **changes: Unpack[CardChanges]) -> "Bundle":
        return replace(self, card=self.card.model_copy(update=changes))

    def __repr__(self) -> str:
        spec, options, count = self.card.spec, listing(self.card.options.labels, 4), len(self.columns)
        goal = f"{'raise' if spec.maximize else 'lower'} {spec.outcome!r}"
        return f"<pnn-dist model {self.id}: chooses among {options} to {goal}, from {count} column{'s' * (count != 1)}>"

    def _repr_html_(self) -> str:
        """A notebook shows the run's summary, or for a run of format 1 its verdict."""
        summary = self.metrics.get("summary", self.metrics["verdict"]) if self.has_metrics else ""
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}\n\n{html.escape(summary)}</pre>'

    @cached_property
    def columns(self) -> list[Column]:
        """What a row must have."""
        named = [*self.encoding.columns, *(condition.column for condition in self.card.spec.control.eligible)]
        return list({column.name: column for column in map(self.card.table.column, named)}.values())

    @property
    def has_metrics(self) -> bool:
        path = f"{os.path.dirname(self.folder)}/metrics.json"
        return bool(self.folder) and storage.exists(path) and storage.read_json(path).get("model") == self.id

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The `metrics.json` of the run that this bundle lies in."""
        if not self.has_metrics:
            raise InputError(f"No metrics.json of this model lies beside {self.folder}.")
        return storage.read_json(f"{os.path.dirname(self.folder)}/metrics.json")

    def stage(self, name: str) -> str | None:
        """The folder of one stage of the run that made this bundle, if it still lies beside it."""
        key = self.metrics.get("stages", {}).get(name) if self.has_metrics else None
        folder = f"{os.path.dirname(self.folder)}/stages/{name}-{key}"
        return folder if key and storage.exists(f"{folder}/manifest.json") else None

    @property
    def encoders(self) -> dict[str, Pinned]:
        """By column, with any whose weights the bundle carries pointing at that copy."""
        return {
            name: pinned.carried_in(self.folder)
            if self.folder and (pinned.in_folder or self.carries_hub_models)
            else pinned
            for name, pinned in self.card.encoders.items()
        }

    def embedded(self, table: pa.Table) -> pa.Table:
        """A typed table with its texts and images as vectors, made in this process."""
        for name, pinned in self.encoders.items():
            if pinned.key not in self._encoders:
                self._encoders[pinned.key] = pinned.load()
            try:
                vectors = self._encoders[pinned.key].encode(table[name].to_pylist())
            except CellError as error:
                raise CellError(name, table[ROW][error.row].as_py(), error.problem) from None
            table = with_vectors(table, name, vectors)
        return table

    def encode(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the eligible options of a typed and `embedded` table."""
        card = self.card
        return self.encoding.codes(table), eligible(table, card.spec.control.eligible, card.table, card.options)

    def scores(self, codes: np.ndarray, is_eligible: np.ndarray, using: Scoring | None = None) -> np.ndarray:
        """(rows, options) scores whose largest is the prescription, and -inf for an option that is ruled out."""
        if (using or self.card.using) == "tree":
            return self.tree.scores(codes, is_eligible)
        inputs = self.encoding.inputs(codes)
        propensity = self.support.predict(inputs)
        allowed = self.support.allowed(propensity, is_eligible, self.card.spec.rewards.support)
        if using == "single":
            return np.where(allowed, self.card.single, -np.inf)
        return adjusted(self.network.logits(inputs), allowed, propensity, self.card.prices)

    @cached_property
    def familiarity(self) -> Familiarity:
        return Familiarity(self.encoding.features, self.card.table)

    def scored(self, table: pa.Table, using: Using | None) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the scores of a typed and `embedded` table."""
        codes, is_eligible = self.encode(table)
        return codes, self.scores(codes, is_eligible, using)

    @property
    def tree(self) -> Tree:
        assert self.card.tree, "only a bundle in the making has none"
        return self.card.tree

    @property
    def formatter(self) -> TreeFormatter:
        card = self.card
        eligible = card.spec.control.eligible
        return TreeFormatter(self.tree, self.encoding.features, card.table, card.options, eligible, card.tree_breaks)

    @property
    def is_limited(self) -> bool:
        control = self.card.spec.control
        return bool(control.budget is not None or control.capacity or control.allocation)

    @cached_property
    def limits(self) -> "Limits":
        from pnn_dist.policy.limits import Limits

        return Limits.of(self.card.spec.control, self.card.options)

    def exact(self, scores: np.ndarray) -> np.ndarray:
        """The options that meet the budget, capacities and allocations on these very rows."""
        from pnn_dist.policy.limits import assign

        return assign(scores + self.card.prices.options, self.limits)

    def ration(self, scores: "Scores", using: Using | None) -> "Rationing":
        """How to choose among these scores so that the budget and the capacities hold for their rows."""
        from pnn_dist.policy.limits import Infeasible
        from pnn_dist.policy.rationing import ration

        try:
            return ration(scores, self.limits)
        except Infeasible as error:
            if (using or self.card.using) == "tree":
                raise InputError(
                    "On these rows the tree would go beyond the budget or a capacity, and it cannot rank the rows of a "
                    "leaf. Prescribe with the network, which keeps to the limits."
                ) from error
            raise

    def answers(self, scores: np.ndarray, option: np.ndarray | None = None) -> pa.Table:
        options = self.card.options
        option = scores.argmax(1) if option is None else option
        given = {
            f"prescribed_{name}": pa.array([t[name] for t in options.treatments]).take(option)
            for name in options.columns
        }
        return pa.table(
            given | {f"p_{label}": chance for label, chance in zip(options.labels, softmax(scores, axis=1).T)}
        )

    def flagged(self, answers: pa.Table, flags: pa.Array, names: list[str]) -> pa.Table:
        """The answers with their flags, under a name that is none of the data's own `names`."""
        return answers.append_column("pnn_flags" if "flags" in names else "flags", flags)

    def check_request(self, using: str | None, *, exact: bool) -> None:
        if using not in ("network", "tree", None):
            raise InputError(f"`using` is 'network' or 'tree', not {using!r}.")
        if using == "tree" and self.card.tree_breaks:
            raise InputError(
                f"The tree breaks the {' and the '.join(self.card.tree_breaks)}, so it only explains the policy. "
                "Prescribe with the network, or fit again with a greater `tree.depth`."
            )
        if exact and (using or self.card.using) == "tree":
            raise InputError(
                "Exact limits need the network's scores; a tree gives every row of a leaf the same option."
            )

    def check_names(self, names: list[str]) -> None:
        added = self.answers(np.zeros((1, len(self.card.options)))).column_names
        if taken := [name for name in [*added, "pnn_flags"] if name in names]:
            raise InputError(
                f"The data already have the columns {listing(taken)}, which the answers would replace. "
                "Rename or drop them."
            )

    def explain(self, form: str = "text") -> str:
        """Return the tree that imitates the policy.

        Parameters
        ----------
        form
            "text", "json", "sql" or "svg".

        Examples
        --------
        >>> import pnn_dist
        >>> print(pnn_dist.load("runs/mailing").explain())  # doctest: +ELLIPSIS
        ├─ recency <= 6...  →  none  (...
        """
        formatter = self.formatter
        if form == "sql":
            self.check_request("tree", exact=False)
        if form == "svg":
            from pnn_dist.rules.drawing import tree_svg

            return tree_svg(formatter)
        forms = {"text": formatter.text, "sql": formatter.sql, "json": lambda: json.dumps(formatter.json(), indent=2)}
        if form not in forms:
            raise InputError(f"A tree can be text, json, sql or svg, but not {form!r}.")
        return forms[form]()

    @suggesting_keywords
    def prescribe(
        self, frame: Frame, *, using: Using | None = None, exact: bool = False, allow_unfamiliar: bool = False
    ) -> Frame:
        """Choose each row's treatment. The frame as a whole keeps to the budget, and to each capacity up to chance.

        Parameters
        ----------
        frame
            A pandas, polars or Arrow frame with the model's `columns`.
        using
            "network" or "tree". By default it is the network, or the rule chosen in `fit_rules`.
        exact
            Whether to meet every limit exactly, by an integer program.
        allow_unfamiliar
            Whether to go on when a whole column is plainly not what the model learnt from.

        Returns
        -------
        A frame of the same kind, with `prescribed_<column>` for each treatment column, the network's softmax in
        `p_<option>`, and any unfamiliar values in `flags`.

        Examples
        --------
        >>> import pandas as pd, pnn_dist
        >>> customers = pd.DataFrame({"recency": [2, 11], "history": [80, 300]})
        >>> pnn_dist.load("runs/mailing").prescribe(customers)["prescribed_offer"].tolist()
        ['none', 'coupon']
        """
        if isinstance(frame, str | os.PathLike):
            raise InputError("`prescribe` takes a frame. For a file, use pnn_dist.prescribe(run, data, out).")
        names, reading = frames.names_in(frame := frames.materialised(frame)), self.card.spec.reading
        self.check_request(using, exact=exact)
        self.check_names(names)
        table = frames.some_columns(frame, {files.column_named(column.name, names) for column in self.columns})
        pieces, flags, counts = [np.empty((0, len(self.card.options)))], [], np.zeros((1, 1), int)
        for at in range(0, len(table), reading.shard_rows):
            codes, scores = self.scored(
                self.embedded(typed(table[at : at + reading.shard_rows], self.columns, at, reading)), using
            )
            pieces.append(scores)
            flags.append(self.familiarity.as_text(codes))
            counts = counts + self.familiarity.counts(codes)
        if not allow_unfamiliar:
            self.familiarity.check(counts)
        scores = np.vstack(pieces)
        option = self.exact(scores) if exact else None
        if self.is_limited and not exact:
            option = self.ration(lambda: [scores], using).options(scores, 0)
        answers = self.flagged(self.answers(scores, option), pa.chunked_array(flags, pa.string()), names)
        return frames.with_columns(frame, answers)
