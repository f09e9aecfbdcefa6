"""Qwen3 with a mixture of experts for its MLPs."""

from opsmith import nn
from opsmith.llm.architectures.blocks import Attention, Block, GatedMLP
from opsmith.llm.architectures.experts import MixtureOfExperts, stacked_experts
from opsmith.llm.architectures.transformer import Transformer
from opsmith.llm.config import Config
from opsmith.ops.blocks.encodings import Encoded


class Qwen3Moe(Transformer, model_type="qwen3_moe", gguf="qwen3moe"):
    defaults = {
        "num_key_value_heads": 4,
        "max_position_embeddings": 32_768,
        "sliding_window": 4096,
        "norm_topk_prob": False,
    }
    gguf_keys = {
        "num_experts": "expert_count",
        "num_local_experts": "expert_count",
        "num_experts_per_tok": "expert_used_count",
        "moe_intermediate_size": "expert_feed_forward_length",
        "norm_topk_prob": "expert_weights_norm",
    }
    gguf_defaults = {"norm_topk_prob": True}

    @classmethod
    def configure(cls, config: Config) -> Config:
        return config.windowed(lambda layer: config.settings.flag("use_sliding_window", False))

    @classmethod
    def adapt(cls, tensors: dict[str, Encoded], config: Config) -> dict[str, Encoded]:
        return stacked_experts(tensors)

    def layer(self, config: Config, number: int) -> nn.Module:
        settings, attention = config.settings, Attention(config, number, head_norms=True)
        dense = settings.items("mlp_only_layers", "layers' numbers", lambda item: type(item) is int, default=[])
        if number in dense or (number + 1) % settings.size("decoder_sparse_step", 1):
            return Block(config, attention, GatedMLP(config))
        mixture = MixtureOfExperts(
            config,
            experts=settings.size("num_local_experts", None) or settings.size("num_experts"),
            chosen=settings.size("num_experts_per_tok", 8),
            width=settings.size("moe_intermediate_size", 768),
            normalizes=settings.flag("norm_topk_prob", False),
        )
        return Block(config, attention, mixture)
