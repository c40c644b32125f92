"""What settings are made of: their base class, their common types, and the marks that a field can bear."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

Mark = TypeVar("Mark")
StageName = Literal["read", "split", "embed", "rewards", "search", "finetune", "distil", "bart"]


class Settings(BaseModel):
    """An immutable, validated record in which a misspelt key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


@dataclass(frozen=True)
class Flag:
    """Gives a field a flag of the same name, whose help is the field's docstring. Without a metavar it is a switch."""

    metavar: str = ""
    parse: Callable[[str, list[str]], object] | None = None
    """Makes the flag repeatable. It turns the flag's name and all of its entries into the field's value."""
    opposite: str = ""
    """The switch that sets the field to false."""


@dataclass(frozen=True)
class Affects:
    """Names the first stage that a change of this field makes stale, or None if no result depends on it.

    A field without this mark has that of its section. With none at all it affects `read`, and so every stage.
    """

    stage: StageName | None


def marked(field: FieldInfo, kind: type[Mark]) -> Mark | None:
    return next((each for each in field.metadata if isinstance(each, kind)), None)


def fields_of(model: type[BaseModel], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Every field with its path, such as ("search", "trials"). A section comes before its own fields."""
    for name, field in model.model_fields.items():
        yield (*above, name), field
        if isinstance(field.default, Settings):
            yield from fields_of(type(field.default), (*above, name))


ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value, str | list[str])
Names = Annotated[list[str], ONE_OR_MANY]
Share = Annotated[float, Field(ge=0, le=1)]
Rates = Annotated[
    dict[str, float],
    BeforeValidator(lambda value: {value: 1} if isinstance(value, str) else value, str | dict[str, float]),
]
_Codes = Annotated[list[float], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
MissingCodes = Annotated[
    dict[str, _Codes],
    BeforeValidator(
        lambda value: value if isinstance(value, dict) else {"*": value},
        float | list[float] | dict[str, float | list[float]],
    ),
]
