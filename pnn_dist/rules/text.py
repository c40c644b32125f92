"""A tree in the user's own words: as lines of text, as JSON and as SQL."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import reduce
from typing import Any

import numpy as np

from pnn_dist.data import eligibility, values
from pnn_dist.data.columns import Column
from pnn_dist.data.options import Options
from pnn_dist.data.schema import Schema
from pnn_dist.embed.tabular import OTHER, Feature
from pnn_dist.errors import InputError
from pnn_dist.rules.tree import Test, Tree
from pnn_dist.spec import Condition, fold

SQL_PARTS = {"weekday": "ISODOW", "month": "MONTH", "hour": "HOUR"}


def _moment(days: float) -> str:
    return (datetime(1970, 1, 1) + timedelta(days)).isoformat(" ").removesuffix(" 00:00:00")


def _quoted(value: object) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return values.label(value).upper()


def _among(expression: str, names: list[str], column: Column) -> str:
    names = list(dict.fromkeys(name if column.cased else name.lower() for name in names))
    return f"{expression} IN ({', '.join(map(_quoted, names))})" if names else "FALSE"


@dataclass(frozen=True)
class TreeFormatter:
    tree: Tree
    features: list[Feature]
    schema: Schema
    options: Options
    eligible: list[Condition]
    breaks: list[str]
    """The limits that the tree does not keep to."""

    def _subject(self, test: Test) -> tuple[Feature, Column]:
        feature = self.features[test.feature]
        return feature, self.schema.column(feature.column)

    def _categories(self, test: Test) -> list[str] | None:
        """Every value of a feature that has names for them, by code."""
        feature, column = self._subject(test)
        named = {"ordinal": column.order, "boolean": ["no", "yes"]}
        return feature.levels or (["absent", "present"] if feature.view == "present" else named.get(column.kind))

    def _left(self, test: Test, names: list[str]) -> list[str]:
        if test.levels is not None:
            return [name for code, name in enumerate(names) if code in test.levels]
        return [name for code, name in enumerate(names) if test.threshold is not None and code <= test.threshold]

    def condition(self, test: Test, passed: bool) -> str:
        feature, column = self._subject(test)
        name = column.name if feature.view == "present" else feature.name + " (hours)" * (column.unit == values.HOURS)
        if test.levels is None and test.threshold is None:
            return f"{name} is {'present' if passed else 'missing'}"
        if names := self._categories(test):
            left = self._left(test, names)
            if test.levels is None:
                text = f"{name} is {' or '.join(left if passed else names[len(left) :])}"
            else:  # unseen categories go with OTHER, so the side without it is the one that can be listed
                listed = [each for each in names if (each in left) != (OTHER in test.levels)]
                negation = "not " if passed == (OTHER in test.levels) else ""
                text = f"{name} is {negation}" + (listed[0] if len(listed) == 1 else f"in {{{', '.join(listed)}}}")
        else:
            bound = (
                _moment(test.threshold or 0)
                if (column.kind, feature.view) == ("date", "value")
                else values.label(test.threshold)
            )
            text = f"{name} {'<=' if passed else '>'} {bound}"
        return f"{text}, or is missing" if test.missing_left == passed and feature.sometimes_missing else text

    def _fallbacks(self, leaf: Tree) -> list[tuple[int, list[Condition]]]:
        """The leaf's options with their conditions, up to the first that is open to everyone."""
        found = []
        for option in leaf.ranking:
            found.append((option, [c for c in self.eligible if self.options.matching(c.option)[option]]))
            if not found[-1][1]:
                break
        return found

    def prescription(self, leaf: Tree) -> str:
        return " if eligible, else ".join(self.options.labels[option] for option, _ in self._fallbacks(leaf))

    def rules(self) -> list[str]:
        """One sentence for each leaf, from left to right."""
        return [
            f"{' and '.join(f'({self.condition(*step)})' for step in path) or 'everyone'}: {self.prescription(leaf)}"
            for leaf, path in self.tree.paths()
        ]

    def met(self, codes: np.ndarray) -> list[list[str]]:
        """The conditions that each row meets on the way to its leaf."""
        found: list[list[str]] = [[]] * len(codes)
        for (_, path), (_, rows) in zip(self.tree.paths(), self.tree.route(codes)):
            present = [self.condition(*step) for step in path if len(rows)]
            missing = [f"{self._subject(test)[0].name} is missing" for test, _ in path if len(rows)]
            for row, gaps in zip(rows.tolist(), np.isnan(codes[rows][:, [test.feature for test, _ in path]])):
                found[row] = list(dict.fromkeys(np.where(gaps, missing, present).tolist())) if gaps.any() else present
        return found

    def branches(self, tree: Tree) -> list[tuple[str, Tree]]:
        return [
            (self.condition(tree.test, passed), child)
            for passed, child in zip((True, False), tree.children)
            if tree.test
        ]

    def _never_missing(self, test: Test) -> bool:
        feature, column = self._subject(test)
        return not (feature.sometimes_missing or column.is_embedded)

    def _lines(self, tree: Tree, indent: str) -> Iterator[str]:
        if (test := tree.test) is None:
            return
        for child, passed, stem, trunk in zip(tree.children, (True, False), ("├─ ", "└─ "), ("│  ", "   ")):
            star = " *" if self._never_missing(test) and passed == test.missing_left else ""
            leaf = "" if child.test else f"  →  {self.prescription(child)}  ({child.rows:,} rows)"
            yield indent + stem + self.condition(test, passed) + star + leaf
            yield from self._lines(child, indent + trunk)

    def text(self) -> str:
        tree = self.tree
        starred = any(self._never_missing(test) for _, path in tree.paths() for test, _ in path)
        lines = [
            *self._lines(tree, ""),
            *["* A missing value goes this way, though no training row had one."] * starred,
        ]
        lines = lines or [f"everyone  →  {self.prescription(tree)}  ({tree.rows:,} rows)"]
        broken = self.breaks
        return "\n".join(
            [*lines, *[f"Do not prescribe by this tree: it breaks the {' and the '.join(broken)}."] * bool(broken)]
        )

    def json(self, tree: Tree | None = None) -> dict[str, Any]:
        """A value goes `left` if it is at most `threshold` or among `values`, and a missing one by `missing`."""
        tree = tree or self.tree
        if tree.test is None:
            treatments = [self.options.treatments[option] for option, _ in self._fallbacks(tree)]
            return {"rows": tree.rows, "treatment": treatments[0], "if_ineligible": treatments[1:]}
        test, (feature, column) = tree.test, self._subject(tree.test)
        node: dict[str, Any] = {
            "rows": tree.rows,
            "column": column.name,
            "feature": feature.name,
            "condition": self.condition(test, True),
        }
        if (names := self._categories(test)) and (test.levels is not None or test.threshold is not None):
            node |= {
                "values": self._left(test, names),
                "other_values": "left" if OTHER in (test.levels or []) else "right",
            }
        elif test.threshold is not None:
            node["threshold"] = (
                _moment(test.threshold) if (column.kind, feature.view) == ("date", "value") else test.threshold
            )
        return node | {
            "missing": "left" if test.missing_left else "right",
            "left": self.json(tree.children[0]),
            "right": self.json(tree.children[1]),
        }

    def _sql_value(self, column: Column) -> str:
        """The column as `typed` reads it. Seconds since 1970 are the same in any time zone of the session."""
        name = '"' + column.name.replace('"', '""') + '"'
        if column.kind == "date":
            return f"(TIMESTAMP '1970-01-01' + EXTRACT(EPOCH FROM {name}) * INTERVAL '1 second')"
        if column.kind == "boolean":
            return f"CAST({name} AS BOOLEAN)"
        if column.kind == "numeric":
            value = f"(EXTRACT(EPOCH FROM {name}) / 3600)" if column.unit == values.HOURS else name
            return reduce("NULLIF({}, {!r})".format, column.missing, value)
        label = f"TRIM(CAST({name} AS VARCHAR))"
        blanks = map(_quoted, ["", *map(values.label, column.missing)])
        return reduce("NULLIF({}, {})".format, blanks, label if column.cased else f"LOWER({label})")

    def _sql_in(self, column: Column, names: list[str]) -> str:
        value = self._sql_value(column)
        if column.kind == "boolean":
            return f"{value} IN ({', '.join(_quoted(name == 'yes') for name in names)})"
        # A column of integers has lost the zeros of a code such as 02134, unless what is left is another level.
        known = {level for each in self.features if each.column == column.name for level in each.levels or []}
        names = names + [short for short in map(values.unpadded, names) if short not in known]
        whole = [f"{name}.0" for name in names if name.lstrip("-").isdigit() and values.label(f"{name}.0") == name]
        return _among(value, names + whole, column) if names else f"{value} <> {value}"

    def _sql_test(self, test: Test) -> str:
        feature, column = self._subject(test)
        if feature.view == "component":
            raise InputError(
                f"The tree splits on {feature.name}, which a database cannot compute. Export it as JSON, or serve it."
            )
        value, names = self._sql_value(column), self._categories(test)
        if feature.view == "present":
            return f"{value} IS NULL"
        if test.levels is None and test.threshold is None:
            passes = f"{value} IS NOT NULL"
        elif names and OTHER in (test.levels or []):
            passes = f"NOT {self._sql_in(column, [name for name in names if name not in self._left(test, names)])}"
        elif names:
            passes = self._sql_in(column, self._left(test, names))
        elif feature.view in SQL_PARTS:
            passes = f"EXTRACT({SQL_PARTS[feature.view]} FROM {value}) <= {test.threshold!r}"
        else:
            passes = f"{value} <= {self._sql_bound(column, test.threshold or 0)}"
        if feature.levels is not None:  # "NA" and its like are missing values, unless they were seen as levels
            spellings = [word for word in values.BLANKS if word not in map(fold, feature.levels)]
            if test.missing_left != (OTHER in (test.levels or [])):
                passes = f"({passes}) <> ({_among(value, spellings + [word.upper() for word in spellings], column)})"
        return f"COALESCE({passes}, {_quoted(test.missing_left)})"

    def _sql_bound(self, column: Column, bound: float) -> str:
        return f"TIMESTAMP {_quoted(_moment(bound))}" if column.kind == "date" else repr(bound)

    def _sql_condition(self, condition: Condition) -> str:
        column = self.schema.column(condition.column)
        listed: list[Any] = eligibility.bounds(condition, column)
        negation = "NOT " if condition.test in ("!=", "not in") else ""
        if column.kind == "categorical":
            spellings = [word for word in values.BLANKS if word not in map(fold, listed)]
            return negation + self._sql_in(column, listed + spellings if negation else listed)
        compare = eligibility.ORDERINGS.get(condition.test)
        if column.kind in ("ordinal", "boolean"):
            names = enumerate(column.order or ["no", "yes"])
            return negation + self._sql_in(
                column, [name for code, name in names if (compare(code, listed[0]) if compare else code in listed)]
            )
        bounds = ", ".join(self._sql_bound(column, bound) for bound in listed)
        return f"{negation}{self._sql_value(column)} " + (f"{condition.test} {bounds}" if compare else f"IN ({bounds})")

    def sql(self, tree: Tree | None = None, indent: str = "") -> str:
        """A CASE expression for the treatment's value, or with several treatment columns for the option's label."""
        tree = tree or self.tree
        options = self.options
        inner = indent + "  "
        if tree.test:
            left, right = (self.sql(child, inner) for child in tree.children)
            return f"CASE\n{inner}WHEN {self._sql_test(tree.test)} THEN {left}\n{inner}ELSE {right}\n{indent}END"
        answers = (
            options.labels
            if len(options.columns) > 1
            else [treatment[options.columns[0]] for treatment in options.treatments]
        )
        fallbacks = self._fallbacks(tree)
        if len(fallbacks) == 1 and not fallbacks[0][1]:
            return _quoted(answers[fallbacks[0][0]])
        cases = (
            f"WHEN {' AND '.join(map(self._sql_condition, needs)) or 'TRUE'} THEN {_quoted(answers[option])}"
            for option, needs in fallbacks
        )
        return f"CASE {' '.join(cases)} END"
