"""A spec as the `pnn` command that runs it, so that a job needs no file from the machine that submits it."""

import json
from typing import Any

from pnn_dist.errors import InputError
from pnn_dist.spec import Embedding, Names, Reading, Settings, make_spec, validated


class Corpus(Settings):
    """The spec of `pnn embed`."""

    data: str
    out: str
    text: Names = []
    image: Names = []
    model: str | None = None
    embedding: Embedding = Embedding()
    reading: Reading = Reading()


def is_job(address: str | None) -> bool:
    return address is not None and address.startswith(("http://", "https://"))


def _set(settings: dict[str, Any]) -> list[str]:
    return [f"--set={key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]


def command_line(settings: dict[str, Any]) -> list[str]:
    """The arguments, once the settings have been checked here, where a mistake costs no wait for a cluster."""
    command = settings.get("command", "fit")
    settings = {key: value for key, value in settings.items() if key not in ("command", "address")}
    if command == "embed":
        corpus = validated(Corpus, settings)
        named = {"out": [corpus.out], "text": corpus.text, "image": corpus.image, "model": filter(None, [corpus.model])}
        flags = [f"--{flag}={value}" for flag, listed in named.items() for value in listed]
        sections = corpus.model_dump(mode="json", include={"embedding", "reading"}, exclude_defaults=True)
        return ["embed", corpus.data, *flags, *_set(sections)]
    if command != "fit":
        raise InputError(f"A spec's `command` is fit or embed, not {command!r}.")
    if not (spec := make_spec(settings)).data or not spec.out:
        raise InputError("A job needs `data` and `out`, at paths that the cluster can reach.")
    return ["fit", *_set(settings)]
