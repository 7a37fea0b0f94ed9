"""Ten small architectures with random weights, each with an example and an operator to translate wrongly."""

import inspect
from typing import NamedTuple

import torch
import transformers as hf
from torch import nn

BATCH, LENGTH = {0: "batch"}, {0: "batch", 1: "length"}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


class Architecture(NamedTuple):
    module: nn.Module
    inputs: dict  # by name, in order
    axes: dict
    operator: str  # of ATen
    where: str  # part of the name of a module that runs it


class ByPosition(nn.Module):
    """The tracing exporter takes no keywords, and returns no ModelOutput."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)))[0]


class WithCache(nn.Module):
    """A decoder of two layers whose cache is plain tensors, as optimum exports one."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, past):
        cache = hf.DynamicCache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids, attention_mask=attention_mask, **{cache_keyword(self.model): cache}).logits
        return logits, [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def cache_keyword(model):
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def ids(length=6):
    return torch.randint(0, 100, (2, length))


def ones(length=6):
    return torch.ones(2, length, dtype=torch.int64)


def text_encoder(model, operator, where):
    inputs = {"input_ids": ids(), "attention_mask": ones()}
    return Architecture(model, inputs, dict.fromkeys(inputs, LENGTH), operator, where)


def decoder(model, heads, operator, where):
    past = [torch.randn(2, heads, 5, 8) for _ in range(4)]
    axes = {"input_ids": LENGTH, "attention_mask": {0: "batch", 1: "total"}, "past": [{0: "batch", 2: "past"}] * 4}
    return Architecture(
        WithCache(model), {"input_ids": ids(3), "attention_mask": ones(8), "past": past}, axes, operator, where
    )


def image_model(model, operator, where):
    return Architecture(model, {"pixel_values": torch.randn(2, 3, 32, 32)}, {"pixel_values": BATCH}, operator, where)


def t5():
    config = hf.T5Config(
        vocab_size=100,
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        use_cache=False,
        attn_implementation="eager",
    )
    inputs = {"input_ids": ids(), "attention_mask": ones(), "decoder_input_ids": ids(4)}
    axes = {"input_ids": LENGTH, "attention_mask": LENGTH, "decoder_input_ids": {0: "batch", 1: "target"}}
    return Architecture(hf.T5ForConditionalGeneration(config), inputs, axes, "relu", "encoder.block.0.layer.1")


def whisper():
    layers = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 64))
    }
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1)
    config = hf.WhisperConfig(
        vocab_size=100,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=16,
        max_target_positions=32,
        use_cache=False,
        **layers,
        **tokens,
    )
    inputs = {"input_features": torch.randn(2, 8, 32), "decoder_input_ids": ids(4)}
    return Architecture(
        hf.WhisperModel(config), inputs, {"input_features": BATCH, "decoder_input_ids": LENGTH}, "gelu", "encoder"
    )


BUILDERS = {
    "bert": lambda: text_encoder(
        hf.BertModel(hf.BertConfig(vocab_size=100, max_position_embeddings=64, **SMALL)), "gelu", "layer.0.intermediate"
    ),
    "distilbert": lambda: text_encoder(
        hf.DistilBertModel(
            hf.DistilBertConfig(
                vocab_size=100, dim=32, n_layers=2, n_heads=4, hidden_dim=64, max_position_embeddings=64
            )
        ),
        "gelu",
        "layer.0.ffn",
    ),
    "gpt2": lambda: decoder(
        hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=4, n_positions=64)),
        4,
        "tanh",
        "h.0.mlp",
    ),
    "llama": lambda: decoder(
        hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=100, num_key_value_heads=2, max_position_embeddings=64, **SMALL)),
        2,
        "silu",
        "layers.0.mlp",
    ),
    "t5": t5,
    "whisper": whisper,
    "vit": lambda: image_model(hf.ViTModel(hf.ViTConfig(image_size=32, patch_size=8, **SMALL)), "gelu", "0."),
    "resnet": lambda: image_model(
        hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])), "relu", "embedder"
    ),
    "convnext": lambda: image_model(
        hf.ConvNextModel(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])), "gelu", "layers.0.act"
    ),
    "mobilenet": lambda: image_model(
        hf.MobileNetV2Model(hf.MobileNetV2Config(image_size=32, depth_multiplier=0.25, initializer_range=0.3)),
        "hardtanh",
        "conv_stem",
    ),
}


def built(name):
    torch.manual_seed(0)
    found = BUILDERS[name]()
    found.module.eval()
    return found


def for_dynamo(own):
    """The arguments of `check_export`."""
    return own.module, (), own.inputs, {"dynamic_shapes": own.axes}


def for_tracing(own):
    names, axes = [], {}
    for name, value in own.inputs.items():
        parts = (
            {f"{name}_{at}": dims for at, dims in enumerate(own.axes[name])}
            if isinstance(value, list)
            else {name: own.axes[name]}
        )
        names, axes = [*names, *parts], axes | parts
    module = own.module if isinstance(own.module, WithCache) else ByPosition(own.module, list(own.inputs)).eval()
    return (
        module,
        tuple(own.inputs.values()),
        None,
        {"dynamo": False, "input_names": names, "dynamic_axes": axes, "opset_version": 18},
    )


def wrong_translation(operator):
    """Each is off by a little."""
    from onnxscript import opset20 as op

    def gelu(x, approximate: str = "none"):
        return op.Gelu(x, approximate="tanh")

    def relu(x):
        return op.LeakyRelu(x, alpha=0.01)

    def tanh(x):
        return op.Softsign(x)

    def silu(x):
        return op.Mul(x, op.HardSigmoid(x, alpha=0.25))

    def hardtanh(x, min_val: float = -1.0, max_val: float = 1.0):
        return op.LeakyRelu(x, alpha=0.01)

    return {getattr(torch.ops.aten, operator).default: locals()[operator]}
