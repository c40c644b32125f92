"""Settings from several sources merged and validated, with each mistake in plain words."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pnn_dist.errors import InputError, did_you_mean
from pnn_dist.spec.base import fields_of

M = TypeVar("M", bound=BaseModel)


def merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides` on top, section by section."""
    sections = {
        key: merged(base[key], value)
        for key, value in overrides.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return {**base, **overrides, **sections}


def validated(model: type[M], settings: Mapping[str, Any]) -> M:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise InputError("\n".join(_complaint(each, model) for each in error.errors())) from None


def _complaint(error: ErrorDetails, model: type[BaseModel]) -> str:
    setting = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        paths = [path for path, _ in fields_of(model)]
        elsewhere = [".".join(path) for path in paths if path[-1] == error["loc"][-1]]
        hint = f" Did you mean {elsewhere[0]!r}?" if elsewhere else did_you_mean(setting, map(".".join, paths))
        return f"There is no setting {setting!r}.{hint}"
    if error["type"] == "missing" and setting == "maximize":
        return "Say whether a higher outcome is better, with --maximize or --minimize."
    return f"Setting {setting!r}: {message}." if setting else f"{message[0].upper()}{message[1:]}."
