"""Bundles on disk: JSON and safetensors, with a format version and checksums. See docs/bundle.md.

Each file is named by its digest and `bundle.json` is written last, so writing a new bundle over an old
one leaves one or the other whole at every moment, on S3 too.
"""

import json
import os
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter, ValidationError

from pnn_dist import storage
from pnn_dist.bundle.model import Bundle, Card
from pnn_dist.data.fingerprints import Sketch
from pnn_dist.embed.models import model_files
from pnn_dist.embed.pca import Projection
from pnn_dist.embed.tabular import Encoding, Feature
from pnn_dist.errors import InputError
from pnn_dist.policy.network import Network, PiecewiseLinearEncoding
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.support import Support

FORMAT = 2
MANIFEST = "bundle.json"
OF_THE_MACHINE: dict[str, Any] = {  # settings that would not hold wherever a bundle goes
    **dict.fromkeys(["data", "out", "address", "training"], True),
    "embedding": {"batch_tokens", "gpu", "gpu_share", "max_actors", "cache"},
    "rewards": {"placement"},
}


def _pack(settings: object, arrays: dict[str, np.ndarray]) -> bytes:
    text = np.frombuffer(json.dumps(settings).encode(), np.uint8)
    return safetensors.numpy.save(
        {"json": text} | {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    )


def _unpack(content: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    arrays = safetensors.numpy.load(content)
    return json.loads(arrays.pop("json").tobytes()), arrays


def dump_encoding(encoding: Encoding) -> bytes:
    features = [feature.model_dump(exclude_defaults=True) for feature in encoding.features]
    arrays = {
        f"{at}.{part}": array for at, p in enumerate(encoding.projections.values()) for part, array in asdict(p).items()
    }
    return _pack({"features": features, "projected": list(encoding.projections)}, arrays)


def parse_encoding(content: bytes) -> Encoding:
    settings, arrays = _unpack(content)
    return Encoding(
        TypeAdapter(list[Feature]).validate_python(settings["features"]),
        {
            name: Projection(arrays[f"{at}.mean"], arrays[f"{at}.components"])
            for at, name in enumerate(settings["projected"])
        },
    )


def dump_support(support: Support) -> bytes:
    model = support.model
    arrays = {"weights": model.weights, "intercept": model.intercept, "trees": np.frombuffer(model.trees, np.uint8)}
    regions = {"boxes": support.boxes, "lacking": support.lacking, "absent": support.absent, "shares": support.shares}
    return _pack({"classes": model.classes, "forest": model.forest}, arrays | regions)


def parse_support(content: bytes) -> Support:
    settings, arrays = _unpack(content)
    model = Learner(
        weights=arrays["weights"], intercept=arrays["intercept"], trees=arrays["trees"].tobytes(), **settings
    )
    options = arrays["lacking"].shape[1]
    format_1 = {"absent": np.zeros((len(model.weights), options), bool), "shares": np.full(options, 1 / options)}
    return Support(model, **{name: (format_1 | arrays)[name] for name in ("boxes", "lacking", "absent", "shares")})


def dump_network(network: Network) -> bytes:
    return _pack({"sizes": network.sizes}, asdict(network.input_layer) | {"parameters": network.parameters})


def parse_network(content: bytes) -> Network:
    settings, arrays = _unpack(content)
    parameters = arrays.pop("parameters")
    return Network(PiecewiseLinearEncoding(**arrays), tuple(settings["sizes"]), parameters)


def dump_sketch(sketch: Sketch) -> bytes:
    return _pack({"chance": sketch.chance}, {"counts": sketch.counts})


def parse_sketch(content: bytes) -> Sketch:
    settings, arrays = _unpack(content)
    return Sketch(arrays["counts"], settings["chance"])


def _seal(manifest: dict[str, Any]) -> str:
    """A model is the same whether or not its hub models travel with it."""
    return storage.fingerprint({key: value for key, value in manifest.items() if key not in ("id", "carried")})


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {name: storage.digest(files[name]) for name in sorted(files)}


def _encoder_files(bundle: Bundle, *, from_hub: bool) -> dict[str, bytes]:
    """Of the encoders that the card pins on the hub, or of those that came from a folder."""
    files: dict[str, bytes] = {}
    for pinned in {bundle.encoders[name] for name, each in bundle.card.encoders.items() if each.in_folder != from_hub}:
        with tempfile.TemporaryDirectory() as scratch:
            source = pinned.on_disk() if pinned.in_folder else pinned.download(scratch)
            files |= {
                f"{pinned.subfolder}/{path.relative_to(source)}": path.read_bytes() for path in model_files(source)
            }
    return files


def _contents(bundle: Bundle) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest, and every other file by name."""
    arrays = {
        "encoding": dump_encoding(bundle.encoding),
        "support": dump_support(bundle.support),
        "network": dump_network(bundle.network),
    } | ({"sketch": dump_sketch(bundle.sketch)} if bundle.sketch else {})
    parts = {part: f"{part}-{storage.digest(content)[:16]}.safetensors" for part, content in arrays.items()}
    files = dict(zip(parts.values(), arrays.values()))
    files |= _encoder_files(bundle, from_hub=False)
    card = bundle.card.model_dump(mode="json", exclude={"spec": OF_THE_MACHINE})
    for encoder in card["encoders"].values():
        if encoder["in_folder"]:
            encoder["name"] = card["spec"][f"{encoder['kind']}_model"] = os.path.basename(encoder["name"])
    manifest = {"format": FORMAT, "card": card, "parts": parts, "sha256": _digests(files)}
    return {"id": _seal(manifest)} | manifest, files


def identified(bundle: Bundle) -> str:
    """The id that the bundle has once it is saved."""
    return _contents(bundle)[0]["id"]


def save(bundle: Bundle, folder: str) -> Bundle:
    """Write the bundle, and return it as it loads."""
    manifest, files = _contents(bundle)
    new = {name.split("/")[0] for name in files} - set(map(os.path.basename, storage.children(folder)))
    try:
        for name, content in files.items():
            storage.write(f"{folder}/{name}", content)
        storage.write_json(f"{folder}/{MANIFEST}", manifest)
    except OSError:
        if storage.is_local(folder):  # on S3, a write that seems to have failed may have gone through
            for name in new:
                storage.remove(f"{folder}/{name}")
        raise
    for path in storage.children(folder, "*-" + "[0-9a-f]" * 16 + "*"):  # those of the bundle that was here
        if not any(name.split("/")[0] == os.path.basename(path) for name in files):
            storage.remove(path)
    return replace(bundle, id=manifest["id"], folder=folder)


def copy_whole(bundle: Bundle, folder: str) -> None:
    """Copy a saved bundle byte for byte, and add its hub models, so that the copy needs no hub."""
    manifest, carried = storage.read_json(f"{bundle.folder}/{MANIFEST}"), _encoder_files(bundle, from_hub=True)
    for name in manifest["sha256"]:
        storage.write(f"{folder}/{name}", storage.read(f"{bundle.folder}/{name}"))
    for name, content in carried.items():
        storage.write(f"{folder}/{name}", content)
    storage.write_json(f"{folder}/{MANIFEST}", manifest | {"carried": _digests(carried)})


def read(root: str) -> Bundle:
    """The bundle in this folder, or in the run that this folder is."""
    folder = next((f for f in (f"{root}/model", root) if storage.exists(f"{f}/{MANIFEST}")), None)
    if folder is None:
        raise InputError(f"There is no fitted model in {root}. Give the --out folder of a `pnn fit` that finished.")
    damaged = f"The bundle in {folder} is damaged: {{}} is missing or has changed. Copy it again, or fit again."
    try:
        manifest = storage.read_json(f"{folder}/{MANIFEST}")
        newer, sealed = manifest["format"] > FORMAT, manifest["id"] == _seal(manifest)
    except (ValueError, KeyError, TypeError):
        newer = sealed = False
    if newer:
        raise InputError(
            f"The bundle in {folder} has format {manifest['format']}, and this release reads up to {FORMAT}. "
            "Upgrade pnn-dist."
        )
    if not sealed:
        raise InputError(damaged.format(MANIFEST))
    for name, digest in (manifest["sha256"] | manifest.get("carried", {})).items():
        inside = ".." not in Path(name).parts and storage.exists(f"{folder}/{name}")
        if not inside or storage.file_digest(f"{folder}/{name}") != digest:
            raise InputError(damaged.format(name))
    parts = {part: storage.read(f"{folder}/{name}") for part, name in manifest["parts"].items()}
    try:
        card = Card.model_validate(manifest["card"])
    except ValidationError:
        raise InputError(f"The bundle in {folder} has settings that this release does not know. Fit again.") from None
    return Bundle(
        card,
        parse_encoding(parts["encoding"]),
        parse_support(parts["support"]),
        parse_network(parts["network"]),
        manifest["id"],
        folder,
        "carried" in manifest,
        parse_sketch(parts["sketch"]) if "sketch" in parts else None,
    )
