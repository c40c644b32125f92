import numpy as np
import pytest
import torch
from transformers import LongformerModel

from pnn_dist.embed import TextEncoder, attention
from pnn_dist.embed.longformer import PackedLongformer

LENGTHS = [1, 2, 32, 33, 34, 64, 65, 97, 256, 257, 258, 321, 512, 513, 1025, 4096]


def documents(lengths):
    rng = np.random.default_rng(0)
    return [[0, *rng.integers(1, 64, length - 1).tolist()] for length in lengths]  # 1 is the padding token


def stock(model, document, global_attention):
    tokens = torch.tensor([document])
    first = (torch.arange(len(document)) == 0).long()[None]
    return model(
        tokens, torch.ones_like(tokens), global_attention_mask=first if global_attention else None
    ).last_hidden_state[0]


@pytest.mark.parametrize("global_attention", [False, True])
def test_it_matches_transformers_whatever_else_is_in_the_batch(longformer, global_attention):
    model = LongformerModel.from_pretrained(longformer)
    packed = TextEncoder(longformer, global_attention=global_attention).model
    with torch.inference_mode():
        for document, ours in zip(documents(LENGTHS), packed(documents(LENGTHS))[0].split(LENGTHS)):
            torch.testing.assert_close(ours, stock(model, document, global_attention), atol=1e-4, rtol=0)


@pytest.mark.parametrize("global_attention", [False, True])
def test_its_gradients_match_too(longformer, global_attention):
    model, batch = LongformerModel.from_pretrained(longformer, add_pooling_layer=False), documents([5, 300])
    outputs = [
        PackedLongformer(model, global_attention=global_attention)(batch)[0],
        torch.cat([stock(model, each, global_attention) for each in batch]),
    ]
    ours, theirs = (
        torch.autograd.grad(each.sin().sum(), list(model.parameters()), materialize_grads=True) for each in outputs
    )
    torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=1e-3)


def dense_varlen(q, k, v, bounds, _, longest, __, *, window_size, return_aux):
    """What torch documents for `varlen_attn`, which runs only on CUDA. Its log-sum-exp is (heads, tokens)."""
    place = torch.arange(len(q))
    document = torch.bucketize(place, bounds, right=True)
    seen = (document[:, None] == document) & ((place[:, None] - place).abs() <= window_size[0])
    scores = (torch.einsum("qhs,khs->hqk", q, k) / q.shape[-1] ** 0.5).masked_fill(~seen, -torch.inf)
    return torch.einsum("hqk,khs->qhs", scores.softmax(-1), v), scores.logsumexp(-1)


def test_the_fused_attention_is_taken_only_if_it_agrees(monkeypatch):
    def check():
        return attention.checked(torch.device("cpu"), torch.float32, 2, 16, 32)

    assert check() is attention.portable  # there is no kernel for a CPU
    monkeypatch.setattr(attention.varlen, "varlen_attn", dense_varlen)
    assert check() is attention.fused
    monkeypatch.setattr(
        attention.varlen, "varlen_attn", lambda *a, window_size, **k: dense_varlen(*a, window_size=(31, 31), **k)
    )
    assert check() is attention.portable


def words(count):
    return " ".join(f"w{i}" for i in np.random.default_rng(count).integers(60, size=count))


def test_a_long_text_is_the_mean_over_all_its_chunks(longformer):
    encoder, model, text = TextEncoder(longformer), LongformerModel.from_pretrained(longformer), words(5000)
    tokens = encoder.tokenizer(text, add_special_tokens=False)["input_ids"]
    with torch.inference_mode():
        expected = torch.cat([stock(model, [0, *chunk, 2], False) for chunk in (tokens[:4094], tokens[4094:])]).mean(0)
    np.testing.assert_allclose(encoder.encode([words(3), text])[1], expected, atol=1e-4)


def test_identical_texts_are_encoded_once_and_a_missing_one_is_nan(longformer):
    encoder = TextEncoder(longformer)
    vectors = encoder.encode([words(8), None, words(8), ""])
    assert (vectors.dtype, encoder.tokens) == (np.float32, 12)
    assert (vectors[0] == vectors[2]).all() and np.isnan(vectors).any(1).tolist() == [False, True, False, False]
    assert encoder.encode([]).shape == (0, 32)


def test_running_out_of_memory_shrinks_the_batch(longformer):
    texts, encoder = [words(count) for count in range(20, 60)], TextEncoder(longformer)
    expected = encoder.encode(texts)

    def small_gpu(_, arguments):
        if sum(map(len, arguments[0])) > 200:
            raise torch.OutOfMemoryError

    encoder.model.register_forward_pre_hook(small_gpu)
    np.testing.assert_allclose(encoder.encode(texts), expected, atol=1e-5)
    assert encoder.batcher.budget < 400
