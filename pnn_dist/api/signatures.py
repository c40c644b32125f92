"""Shows a function's `**settings` to `help()` and `inspect` as the keywords that they stand for."""

import inspect
import textwrap
from collections.abc import Callable
from typing import TypeVar, get_type_hints

from pnn_dist.spec import Settings

F = TypeVar("F", bound=Callable[..., object])


def with_keywords(model: type[Settings], hints: type) -> Callable[[F], F]:
    """The defaults and the descriptions come from `model`, and the types from its TypedDict `hints`."""

    def decorate(function: F) -> F:
        signature, lines = inspect.signature(function), ["Other Parameters", "----------------"]
        parameters = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        for name, hint in get_type_hints(hints).items():
            field = model.model_fields[name]
            is_section = isinstance(field.default, Settings)
            default = {} if is_section else None if field.is_required() else field.default
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint))
            about = f"{field.default.__doc__} Its keys are in docs/spec.md." if is_section else field.description
            lines += [name, textwrap.indent(textwrap.fill(about or "", 100), "    ")]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        return function

    return decorate
