"""Images as vectors, through any Hugging Face vision model."""

from collections.abc import Iterable

import numpy as np
import torch
from transformers import AutoModel
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from pnn_dist.data.columns import CellError
from pnn_dist.embed import pictures, runtime
from pnn_dist.spec import DEFAULT_IMAGE_MODEL

BATCH_IMAGES = {"cpu": 8, "cuda": 128}


class ImageEncoder:
    """A vector is the mean of the last layer over the image's positions, which every vision model has."""

    def __init__(
        self, name: str = DEFAULT_IMAGE_MODEL, *, revision: str | None = None, device: str | None = None
    ) -> None:
        self.device = torch.device(device) if device else runtime.best_device()
        self.precision = runtime.best_precision(self.device)
        self.processor = runtime.pretrained(AutoImageProcessor, name, revision)
        model = runtime.pretrained(AutoModel, name, revision, dtype=torch.float32)
        self.model = runtime.for_inference(getattr(model, "vision_model", model), self.device)
        self.batcher = runtime.Batcher(BATCH_IMAGES.get(self.device.type, 8), padded=False)
        self.tokens = 0
        """Positions of the last layer that it has encoded."""

    def encode(self, images: Iterable[str | bytes | None]) -> np.ndarray:
        """(images, width) float32, from paths or bytes. A missing image gives NaN."""
        images = list(images)
        rows = {image: row for row, image in reversed(list(enumerate(images))) if image is not None}
        distinct, size = sorted(rows.items(), key=lambda item: item[1]), self.batcher.budget
        groups = [distinct[start : start + size] for start in range(0, len(distinct), size)]
        with torch.inference_mode():
            vectors = torch.cat(
                [self._vectors(pixels).cpu() for pixels in runtime.prefetched(self._pixels, groups or [[]])]
            )
        place = {image: at for at, (image, _) in enumerate(distinct)}
        result = vectors.numpy()[[0 if image is None else place[image] for image in images]]
        result[[image is None for image in images]] = np.nan
        return result

    def _pixels(self, images: list[tuple[str | bytes, int]]) -> list[torch.Tensor]:
        """With no images, a blank one, from which the width can be told."""

        def prepared(picture: object) -> torch.Tensor:
            return self.processor(picture, return_tensors="pt")["pixel_values"]

        pixels = []
        for image, row in images:
            try:
                pixels.append(prepared(pictures.decode(image)))
            except pictures.BadImage as error:
                raise CellError("image", row, str(error)) from None
        return pixels or [prepared(pictures.Image.new("RGB", (64, 64)))]

    def _vectors(self, pixels: list[torch.Tensor]) -> torch.Tensor:
        if len({each.shape for each in pixels}) > 1:  # a model that keeps each image's proportions
            return torch.cat([self._vectors([each]) for each in pixels])
        return self.batcher.run(lambda batch: self._pooled(torch.cat(pixels[batch])), [1] * len(pixels))

    def _pooled(self, pixels: torch.Tensor) -> torch.Tensor:
        with runtime.autocast(self.device, self.precision):
            hidden = self.model(pixel_values=pixels.to(self.device)).last_hidden_state
        positions = hidden.flatten(2).transpose(1, 2) if hidden.ndim == 4 else hidden
        self.tokens += positions.shape[0] * positions.shape[1]
        return positions.float().mean(1)
