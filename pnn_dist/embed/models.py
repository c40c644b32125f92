"""Pretrained encoders: naming one exactly, and where and at what precision it runs."""

import hashlib
import os
from pathlib import Path
from typing import Any, Literal

from pnn_dist import storage
from pnn_dist.errors import InputError, unavailable
from pnn_dist.spec import Settings, Spec

# What a model's folder holds beside pickles.
MODEL_FILES = (".json", ".txt", ".model", ".safetensors")


class Pinned(Settings):
    """All that an embedding depends on, beside its input."""

    kind: Literal["text", "image"]
    name: str
    """A model on the Hugging Face hub, or a folder."""
    revision: str
    """The hub's commit, or the digest of the folder."""
    in_folder: bool = False
    global_attention: bool = False

    @classmethod
    def of(cls, kind: Literal["text", "image"], name: str, *, global_attention: bool = False) -> "Pinned":
        in_folder = os.path.isdir(name)
        return cls(
            kind=kind,
            name=os.path.abspath(name) if in_folder else name,
            revision=_folder_digest(name) if in_folder else _commit(name),
            in_folder=in_folder,
            global_attention=global_attention and kind == "text",
        )

    @property
    def key(self) -> str:
        """The revision fixes the pooling too, as a model declares it in its own files."""
        return f"{self.kind}-{self.revision[:24]}" + ("-global" if self.global_attention else "")

    @property
    def subfolder(self) -> str:
        return f"encoder-{self.revision[:16]}"

    @property
    def hub_revision(self) -> str | None:
        return None if self.in_folder else self.revision

    def carried_in(self, bundle: str) -> "Pinned":
        """Pointing at the copy of the weights in this saved bundle."""
        return self.model_copy(update={"name": f"{bundle}/{self.subfolder}", "in_folder": True})

    def copy_settings(self, folder: str) -> None:
        """All but the model's own weights: its tokenizer or image processor, and its declared pooling."""
        from transformers.utils import cached_file

        source = Path(str(cached_file(self.on_disk(), "config.json", revision=self.hub_revision))).parent
        for path in model_files(str(source)):
            if path.parent != source or ".safetensors" not in path.name:
                storage.write(f"{folder}/{path.relative_to(source)}", path.read_bytes())

    def download(self, folder: str) -> str:
        """A hub model as a folder with safetensors, in whichever form the hub has its weights."""
        from transformers import AutoModel

        from pnn_dist.embed.runtime import pretrained

        self.load(device="cpu")  # fetches every file that it needs
        self.copy_settings(folder)
        pretrained(AutoModel, self.name, self.revision).save_pretrained(folder)
        return folder

    def on_disk(self) -> str:
        """The name under which transformers finds it. A folder on S3 is fetched once to each machine."""
        if storage.is_local(self.name):
            return self.name
        copy = f"{user_cache()}/{self.subfolder}"
        if not storage.exists(f"{copy}.fetched"):
            storage.copy_folder(self.name, copy)
            storage.write(f"{copy}.fetched", "")
        return copy

    def load(self, batch_tokens: int | None = None, **options: Any) -> Any:
        """A `TextEncoder` or an `ImageEncoder`."""
        from pnn_dist import embed

        name, revision = self.on_disk(), self.hub_revision
        if self.kind == "image":
            return embed.ImageEncoder(name, revision=revision, **options)
        return embed.TextEncoder(
            name, revision=revision, global_attention=self.global_attention, batch_tokens=batch_tokens, **options
        )


def pin_encoders(spec: Spec) -> dict[str, Pinned]:
    """By column."""
    texts = Pinned.of("text", spec.text_model, global_attention=spec.embedding.global_attention) if spec.text else None
    images = Pinned.of("image", spec.image_model) if spec.image else None
    return {name: pinned for names, pinned in ((spec.text, texts), (spec.image, images)) if pinned for name in names}


def user_cache() -> str:
    """A folder that only this user can read, as embeddings give away what they were made from."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pnn-dist")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return str(folder)


def model_files(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).rglob("*") if path.suffix in MODEL_FILES and path.is_file())


def _folder_digest(folder: str) -> str:
    if not any(Path(folder).glob("*.safetensors")):
        raise InputError(f"{folder} holds no .safetensors weights. Save the model there with save_pretrained().")
    digest = hashlib.sha256()
    for path in model_files(folder):
        with path.open("rb") as file:
            digest.update(path.relative_to(folder).as_posix().encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _commit(name: str) -> str:
    """A model that is already on this machine is used as it is, with no call to the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "config.json")
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, "config.json")).parent.name
    except (OSError, ValueError) as error:
        raise unavailable(name, error) from None
