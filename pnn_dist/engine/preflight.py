"""What a fit will need only in its later stages, checked before it starts."""

from pnn_dist import storage
from pnn_dist.display.progress import Progress
from pnn_dist.engine import cluster
from pnn_dist.spec import Spec, Training


def check_requests(spec: Spec, progress: Progress) -> None:
    if spec.embedding.cache:
        storage.check_access(storage.absolute(spec.embedding.cache), write=True)
    if spec.embedding.gpu:
        cluster.require(1, {"GPU": spec.embedding.gpu_share}, "Embedding", progress)
    if spec.training != Training():
        cluster.workers(spec.training, progress)
