"""Print pnn_dist/api/keywords.py from the settings classes. Run it with `make docs`."""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator

from pnn_dist.spec import Embedding, Settings, Spec, marked

HEADER = '''\
"""The settings as typed keywords, which editors can read. `make docs` generates this file from `pnn_dist.spec`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict
'''


def spelt(hint):
    """A type as a caller may give it."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return spelt(parts[0])
    if origin in (Union, UnionType):
        return " | ".join(map(spelt, parts))
    if origin is Literal:
        return "Literal[{}]".format(", ".join(f'"{part}"' for part in parts))
    if origin:
        return f"{({list: 'Sequence', dict: 'Mapping'})[origin]}[{', '.join(map(spelt, parts))}]"
    if hint is not Any and issubclass(hint, Settings):
        return "Mapping[str, Any]"
    return "None" if hint is NoneType else hint.__name__


def keywords(model, without=()):
    lines = [f"class {model.__name__}Keywords(TypedDict, total=False):"]
    for name, field in model.model_fields.items():
        lenient = marked(field, BeforeValidator)
        hint = spelt(lenient.json_schema_input_type if lenient else field.annotation)
        lines += [f"    {name}: {'PathLike[str] | ' * (name == 'out')}{hint}"] * (name not in without)
    return "\n".join(lines)


def page():
    return f"{HEADER}\n\n{keywords(Spec, without=['data'])}\n\n\n{keywords(Embedding)}"


if __name__ == "__main__":
    print(page())
