"""Reading a spec from a YAML file."""

import json
import os
from collections import Counter
from typing import Any

import yaml

from pnn_dist.errors import InputError, listing
from pnn_dist.storage.paths import absolute, read


class _UniqueKeys(yaml.SafeLoader):
    """A loader that refuses a repeated key, where PyYAML would let a second `outcome:` replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"it sets {listing(twice)} more than once.")
        return super().construct_mapping(node, deep)


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a YAML spec's settings. Its `data` and `out` are relative to the working folder, as in flags."""
    try:
        settings = yaml.load(read(absolute(path)), _UniqueKeys)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the spec {os.fspath(path)}: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"The spec {os.fspath(path)} must be a mapping of settings, such as `outcome: spend`.")
    return json.loads(json.dumps(settings, default=str))  # keys such as 1 and true become the text of an arm
