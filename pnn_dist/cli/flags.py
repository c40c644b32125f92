"""Flags that come from the fields of a settings class, with their help and their defaults."""

import inspect
from collections.abc import Callable
from functools import reduce, wraps
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from pnn_dist.spec import Flag, Settings, fields_of, marked, merged

Command = Callable[..., None]
Given = dict[str, Any]  # settings as a spec file would hold them


def nested(path: tuple[str, ...], value: object) -> Given:
    """The path ("search", "trials") with the value 9 as {"search": {"trials": 9}}."""
    return reduce(lambda inner, name: {name: inner}, reversed(path[:-1]), {path[-1]: value})


def _spelt(path: tuple[str, ...]) -> str:
    return "--" + path[-1].replace("_", "-")


def _parameter(path: tuple[str, ...], field: FieldInfo, flag: Flag) -> inspect.Parameter:
    """Its own default is None, so that a flag which is not given leaves a spec file's value standing."""
    has_default = not field.is_required() and field.default not in (None, [], {}) and flag.metavar
    about = (field.description or "").replace("`", "") + (f" Default: {field.default}." if has_default else "")
    names = _spelt(path) + (f"/{flag.opposite}" if flag.opposite else "")
    option = typer.Option(names, metavar=flag.metavar or None, help=about, show_default=False)
    kind = list[str] if flag.parse else str if flag.metavar else bool
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        "_".join(("flag", *path)), inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def with_flags(
    model: type[Settings], *, only: tuple[str, ...] = (), without: tuple[str, ...] = ()
) -> Callable[[Command], Command]:
    """Give a command a flag for each field of `model` that has a `Flag`. It receives their values as `flags`.

    `only` and `without` name fields or whole sections.
    """
    chosen = [
        (path, field, flag)
        for path, field in fields_of(model)
        if (flag := marked(field, Flag)) and (not only or {*path} & {*only}) and not {*path} & {*without}
    ]
    assert len({path[-1] for path, *_ in chosen}) == len(chosen), "two fields with a `Flag` have the same name"
    added = [_parameter(*each) for each in chosen]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> None:
            flags: Given = {}
            for (path, _, flag), parameter in zip(chosen, added):
                if (value := values.pop(parameter.name)) not in (None, []):
                    flags = merged(flags, nested(path, flag.parse(_spelt(path), value) if flag.parse else value))
            command(flags=flags, **values)

        own = [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(command).parameters.values()]
        at = [each.name for each in own].index("flags")
        run.__signature__ = signature = inspect.Signature([*own[:at], *added, *own[at + 1 :]])  # type: ignore[attr-defined]
        run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        return run

    return decorate
