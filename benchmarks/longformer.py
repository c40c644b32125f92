"""Check and time the padding-free Longformer against transformers, on a GPU if there is one.

    python -m benchmarks.longformer [--scale N] [--global-attention]

It needs only torch and transformers. The model is RoBERTa-base widened into a 12-layer Longformer, as the
original was initialised; with --random, or off the hub, it has random weights.
"""

import argparse
import copy
import statistics
import time

import torch
from transformers import AutoModel, LongformerConfig, LongformerModel

from pnn_dist.embed import attention, runtime
from pnn_dist.embed.longformer import PackedLongformer


def base_model(random):
    torch.manual_seed(0)
    config = LongformerConfig(vocab_size=50265, max_position_embeddings=4098, type_vocab_size=1, layer_norm_eps=1e-5)
    model = LongformerModel(config, add_pooling_layer=False)
    if not random:
        weights = AutoModel.from_pretrained("FacebookAI/roberta-base", add_pooling_layer=False).state_dict()
        positions = weights[name := "embeddings.position_embeddings.weight"]
        weights[name] = torch.cat([positions[:2], positions[2:].repeat(8, 1)])
        model.load_state_dict({key: weights[key.replace("_global", "")] for key in model.state_dict()})
    return model.eval()


def corpora(scale):
    """Token lengths, longest first. The mixed ones are quantiles of a log-normal with a median of 600."""
    mixed = (600 * (0.8 * torch.special.ndtri((torch.arange(8 * scale) + 0.5) / (8 * scale))).exp()).clamp(16, 4096)
    return {"100 tokens": [100] * 16 * scale, "mixed": mixed.int().flip(0).tolist(), "4,096 tokens": [4096] * scale}


class Bench:
    def __init__(self, model, global_attention):
        self.device, self.global_attention = runtime.best_device(), global_attention
        self.precision = runtime.best_precision(self.device)
        kernel = (
            attention.checked(self.device, self.precision, 12, 64, 256)
            if self.device.type == "cuda"
            else attention.portable
        )
        self.packed = runtime.for_inference(
            PackedLongformer(copy.deepcopy(model), global_attention=global_attention, attention=kernel), self.device
        )
        self.model, self.budget = model.to(self.device), runtime.BATCH_TOKENS[self.device.type]
        print(f"{self.device}, {self.precision}, {torch.get_num_threads()} threads, {kernel.__name__} attention")

    def stock(self, documents, batch_size, precision=None):
        vectors = []
        for at in range(0, len(documents), batch_size):
            tokens = torch.nn.utils.rnn.pad_sequence(
                list(map(torch.tensor, documents[at : at + batch_size])), True, 1
            ).to(self.device)
            real = (tokens != 1).long()
            with runtime.autocast(self.device, precision or self.precision):
                hidden = self.model(
                    tokens, real, global_attention_mask=(tokens == 0).long() if self.global_attention else None
                ).last_hidden_state
            vectors.append((hidden * real[..., None]).sum(1) / real.sum(1, keepdim=True))
        return torch.cat(vectors)

    def _batched(self, run, documents):
        with runtime.autocast(self.device, self.precision):
            return runtime.Batcher(self.budget, padded=False).run(
                lambda batch: run(documents[batch]), list(map(len, documents))
            )

    def ours(self, documents):
        def pooled(batch):
            hidden, packing = self.packed(batch)
            return torch.segment_reduce(hidden.float(), "mean", offsets=packing.bounds)

        return self._batched(pooled, documents)

    def floor(self, documents):
        """The linear layers' matrix products alone."""

        def products(batch):
            x = torch.ones(sum(map(len, batch)), 768, device=self.device)
            for layer in self.packed.model.encoder.layer:
                for linear in (
                    layer.attention.self.query,
                    layer.attention.self.key,
                    layer.attention.self.value,
                    layer.attention.output.dense,
                ):
                    linear(x)
                result = layer.output.dense(layer.intermediate.dense(x))
            return result[:1]

        return self._batched(products, documents)


def seconds(run, *arguments, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run(*arguments).cpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scale", type=int, default=64 if torch.cuda.is_available() else 1, help="multiplies the documents"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--random", action="store_true")
    parser.add_argument("--global-attention", action="store_true")
    args = parser.parse_args()
    bench = Bench(base_model(args.random), args.global_attention)
    for name, lengths in corpora(args.scale).items():
        documents = [[0, *torch.randint(4, 50_000, (length - 1,)).tolist()] for length in lengths]
        some = documents[:: max(1, len(documents) // 2)]
        expected, found = bench.stock(some, 1, torch.float32), bench.ours(some)
        cosine, error = torch.cosine_similarity(expected, found).min(), (expected - found).abs().max()
        assert error < 1e-4 if bench.precision == torch.float32 else cosine >= 0.999, (error, cosine)
        stock = {}
        for size in (
            size for size in (1, 2, 4, 8, 16, 32, 64, 128) if size <= len(documents) and size * lengths[0] <= 2**17
        ):
            stock[size] = seconds(bench.stock, documents, size, repeats=args.repeats)
            if stock[size] > 1.1 * min(stock.values()):
                break
        best = min(stock, key=stock.get)
        ours, floor = (seconds(run, documents, repeats=3) for run in (bench.ours, bench.floor))
        print(
            f"{name}: {len(documents)} documents, stock {stock[best]:.2f} s at batch size {best}, ours {ours:.2f} s "
            f"({stock[best] / ours:.1f}x), floor {floor:.2f} s, error {error:.1e}, cosine {cosine:.6f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
