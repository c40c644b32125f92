"""The servers that are compared, each on port 8000: `python -m benchmarks.serving.servers NAME SOURCE`."""

import sys
import threading
import time

import numpy as np
import pandas as pd

import pnn_dist
from pnn_dist.policy.network import layers
from pnn_dist.serving.scaling import ReportsLoad


class PlainModel:
    """A bundle of numbers and categories as it would be served by hand, with pandas and torch."""

    def __init__(self, run):
        import torch

        torch.set_num_threads(1)
        self.bundle = bundle = pnn_dist.load(run)
        features = bundle.encoding.features
        self.numbers = pd.DataFrame([f.model_dump() for f in features if f.levels is None]).set_index("column")
        self.categories = {f.column: pd.CategoricalDtype(f.levels) for f in features if f.levels}
        self.inputs = [name for f in features for name in [f"{f.column}_{x}" for x in f.levels or []] or [f.column]]
        self.layers = layers(torch.tensor(bundle.network.parameters), bundle.network.sizes)

    def __call__(self, rows):
        import torch

        frame, numbers, bundle = pd.DataFrame(rows), self.numbers, self.bundle
        scaled = (frame[numbers.index].astype(float) - numbers.centre) / numbers.scale
        indicators = pd.get_dummies(frame[list(self.categories)].astype(self.categories))
        inputs = pd.concat([scaled, indicators], axis=1)[self.inputs].to_numpy(np.float32)
        propensity = bundle.support.predict(inputs)
        with torch.inference_mode():
            x = torch.from_numpy(bundle.network.input_layer(inputs))
            for weight, bias in self.layers[:-1]:
                x = (x @ weight + bias).relu()
            logits = (x @ self.layers[-1][0] + self.layers[-1][1]).mean(0)
            masked = torch.from_numpy(propensity < bundle.card.spec.rewards.support / propensity.shape[1])
            chances = logits.masked_fill(masked, -torch.inf).softmax(1)
        treatments, labels = bundle.card.options.treatments, bundle.card.options.labels
        prescriptions = [
            {"treatment": treatments[best], "probabilities": dict(zip(labels, each))}
            for best, each in zip(chances.argmax(1).tolist(), chances.tolist())
        ]
        return {"model": bundle.id, "prescriptions": prescriptions}


def fastapi(run):
    """It skips FastAPI's slow encoder of answers, and has a worker for each core."""
    import os

    import uvicorn

    os.environ["RUN"] = run
    workers = len(os.sched_getaffinity(0))
    uvicorn.run(f"{__spec__.name}:fastapi_app", factory=True, workers=workers, access_log=False, log_level="error")


def fastapi_app():
    import os

    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from pydantic import BaseModel

    class Body(BaseModel):
        rows: list[dict]

    app, model = FastAPI(), PlainModel(os.environ["RUN"])

    @app.post("/prescribe")
    async def prescribe(body: Body):
        return JSONResponse(model(body.rows))

    return app


def default_serve(run):
    from ray import serve

    @serve.deployment
    class Plain:
        def __init__(self):
            self.model = PlainModel(run)

        async def __call__(self, request):
            return self.model((await request.json())["rows"])

    return Plain.bind()


def empty(run):
    from ray import serve
    from starlette.responses import Response

    from pnn_dist.serving.application import options
    from pnn_dist.serving.settings import Serving

    settings = Serving(source=run)

    @serve.deployment(**options(settings, settings.policy, 1))
    class Empty(ReportsLoad):
        def __init__(self):
            super().__init__(time.process_time)

        async def __call__(self, request):
            return Response(b"{}", media_type="application/json")

    return Empty.bind()


def ours(run):
    from pnn_dist.serving.application import build

    return build({"source": run})


if __name__ == "__main__":
    name, source = sys.argv[1:]
    if name == "fastapi":
        sys.exit(fastapi(source))
    from ray import serve

    with pnn_dist.session():
        serve.start(http_options={"host": "127.0.0.1"})
        serve.run(globals()[name](source))
        threading.Event().wait()
