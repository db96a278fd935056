import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from affectscope.activations.model import LanguageModel
from affectscope.lens.axes import load_axes
from affectscope.lens.fitting import plain_text

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 1500
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
LINEAR_ATTENTION = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
VISION = {"hidden_size": 8, "intermediate_size": 8}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**SIZES),
    "smollm2": lambda: transformers.LlamaConfig(**SIZES, tie_word_embeddings=True),
    "mistral": lambda: transformers.MistralConfig(**SIZES, sliding_window=6),
    "qwen2": lambda: transformers.Qwen2Config(**SIZES),
    "qwen3": lambda: transformers.Qwen3Config(**SIZES),
    "qwen3.5": lambda: transformers.Qwen3_5TextConfig(**SIZES, **LINEAR_ATTENTION),
    "qwen3.5 nested": lambda: transformers.Qwen3_5Config(
        text_config=SIZES | LINEAR_ATTENTION,
        vision_config=VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 16},
    ),
    "gemma2": lambda: transformers.Gemma2Config(**SIZES, final_logit_softcapping=2.0),
    "gemma3": lambda: transformers.Gemma3TextConfig(**SIZES, sliding_window=6),
    "gemma3 nested": lambda: transformers.Gemma3Config(
        text_config=SIZES, vision_config=VISION | {"num_hidden_layers": 1, "num_attention_heads": 1}
    ),
    "gpt2": lambda: transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=16, n_layer=4, n_head=2),
    "pythia": lambda: transformers.GPTNeoXConfig(**SIZES),
    "phi": lambda: transformers.PhiConfig(**SIZES),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFFECTSCOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tokenizer():
    """A real byte-level BPE that adds a start token, and has each anchor as one token."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    anchors = " " + " ".join(word for words in load_axes().values() for word in words)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    bpe.train_from_iterator([plain_text(), anchors * 50], trainer)
    bpe.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>")


def tiny_model(name, seed=0):
    torch.manual_seed(seed)
    nested = transformers.AutoModelForImageTextToText
    maker = nested if "nested" in name else transformers.AutoModelForCausalLM
    model = maker.from_config(CONFIGS[name]()).eval()
    # A norm starts as the identity, which would hide a mistake in reading its weights.
    for parameter_name, parameter in model.named_parameters():
        if "norm" in parameter_name or "ln_" in parameter_name:
            parameter.data += 0.3 * torch.randn_like(parameter)
    return model


@pytest.fixture(params=CONFIGS)
def any_decoder(request):
    return tiny_model(request.param)


@pytest.fixture
def make_decoder():
    return tiny_model


@pytest.fixture
def tiny(tokenizer):
    return LanguageModel(tiny_model("llama"), tokenizer)


@pytest.fixture(scope="session")
def tiny_folders(tmp_path_factory, tokenizer):
    """Two models of one shape, with different weights."""
    folders = [tmp_path_factory.mktemp("model") for _ in range(2)]
    for seed, folder in enumerate(folders):
        tiny_model("llama", seed).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folders


@pytest.fixture(scope="session")
def small(downloaded):
    return LanguageModel.load(downloaded(SMALL))
