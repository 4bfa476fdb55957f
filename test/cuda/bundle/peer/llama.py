"""A Llama as a tuned trainer writes it: bf16 weights, float32 masters and fused projections."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from check.plans import Model

BACK_ENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
EPSILON = 1e-6
WEIGHTS_OF_A_LAYER = 6


def normalize(hidden: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(hidden, weight.shape, weight, EPSILON)


def rotate(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return heads * cosines + torch.cat([-second, first], dim=-1) * sines


def apply_layer(
    hidden: Tensor, angles: tuple[Tensor, Tensor], weights: list[Tensor], attention: str
) -> Tensor:
    first_norm, to_heads, from_heads, second_norm, gate_and_up, down = weights
    head_size = angles[0].shape[-1]
    heads = functional.linear(normalize(hidden, first_norm), to_heads).unflatten(
        -1, (-1, head_size)
    )
    query_heads = hidden.shape[-1] // head_size
    key_heads = (heads.shape[2] - query_heads) // 2
    queries, keys, values = heads.split([query_heads, key_heads, key_heads], dim=2)
    with sdpa_kernel(BACK_ENDS[attention]):
        attended = functional.scaled_dot_product_attention(
            rotate(queries, *angles).transpose(1, 2),
            rotate(keys, *angles).transpose(1, 2),
            values.transpose(1, 2),
            is_causal=True,
            enable_gqa=True,
        )
    hidden = hidden + functional.linear(attended.transpose(1, 2).flatten(2), from_heads)
    gate, up = functional.linear(normalize(hidden, second_norm), gate_and_up).chunk(2, dim=-1)
    return hidden + functional.linear(functional.silu(gate) * up, down)


def apply_head(hidden: Tensor, norm: Tensor, head: Tensor, labels: Tensor) -> Tensor:
    logits = functional.linear(normalize(hidden, norm), head).flatten(0, 1).float()
    return -functional.cross_entropy(logits, labels.flatten(), reduction="none").view(labels.shape)


def add_to_master(master: Tensor, weight: Tensor) -> None:
    assert master.grad is not None and weight.grad is not None
    master.grad += weight.grad
    weight.grad = None


class Llama:
    def __init__(self, model: Model, attention: str, is_compiled: bool) -> None:
        self.device = device = "cuda" if torch.cuda.is_available() else "cpu"
        width, head_size = model.width, model.width // model.heads
        layer = [
            (width,),
            (width + 2 * model.key_heads * head_size, width),
            (width, width),
            (width,),
            (2 * model.intermediate, width),
            (width, model.intermediate),
        ]
        table = (model.vocabulary, width)
        self.masters = [
            0.02 * torch.randn(shape, device=device) + (len(shape) == 1)
            for shape in [table, *layer * model.layers, (width,), table]
        ]
        self.weights = [master.bfloat16().requires_grad_() for master in self.masters]
        for master, weight in zip(self.masters, self.weights, strict=True):
            master.grad = torch.zeros_like(master)
            weight.register_post_accumulate_grad_hook(partial(add_to_master, master))
        self.optimizer = torch.optim.AdamW(self.masters, lr=1e-6, weight_decay=0.1, fused=True)
        rates = 10_000 ** -(torch.arange(0, head_size, 2) / head_size)
        angles = torch.outer(torch.arange(model.tokens), rates).repeat(1, 2)[:, None].to(device)
        self.cosines, self.sines = angles.cos().bfloat16(), angles.sin().bfloat16()
        self.attention = attention
        # A layer at a time, as torchtitan does, so that one graph serves them all.
        compiled = partial(torch.compile, fullgraph=True, dynamic=False, disable=not is_compiled)
        self.apply_layer, self.apply_head = compiled(apply_layer), compiled(apply_head)

    def random_ids(self, sequences: int, length: int) -> Tensor:
        return torch.randint(len(self.masters[0]), (sequences, length), device=self.device)

    def log_probs(self, weights: list[Tensor], ids: Tensor, labelled: int) -> Tensor:
        """Of the last `labelled` ids of each sequence. The head runs only for those."""
        table, *layers, norm, head = weights
        hidden = functional.embedding(ids[:, :-1], table)
        angles = self.cosines[: hidden.shape[1]], self.sines[: hidden.shape[1]]
        for first in range(0, len(layers), WEIGHTS_OF_A_LAYER):
            own = layers[first : first + WEIGHTS_OF_A_LAYER]
            hidden = self.apply_layer(hidden, angles, own, self.attention)
        return self.apply_head(hidden[:, -labelled:], norm, head, ids[:, -labelled:])

    def update(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.masters, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        with torch.no_grad():
            torch._foreach_copy_(self.weights, self.masters)
