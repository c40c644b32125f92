import os
import signal

import pytest

from tests.support import ROOT


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Embeddings go to a fresh cache, while downloaded models stay where they are."""
    from huggingface_hub.constants import HF_HOME

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_boosting_thread():
    """As in a Ray task. On a busy machine, XGBoost's threads spend minutes waiting for each other."""
    import xgboost

    xgboost.set_config(nthread=1)


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores Ctrl-C, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def longformer(tmp_path_factory):
    """The folder of a tiny Longformer with the standard window and length, and a tokenizer of single words."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import LongformerConfig, LongformerForMaskedLM, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("longformer")
    words = ["<s>", "<pad>", "</s>", "<unk>", *(f"w{i}" for i in range(60))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 2}
    config = LongformerConfig(
        vocab_size=len(words), attention_window=[512, 64], max_position_embeddings=4098, initializer_range=0.3, **sizes
    )
    model = LongformerForMaskedLM(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    model.save_pretrained(folder)
    return str(folder)
