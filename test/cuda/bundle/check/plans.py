"""The jobs of the check. They are compiled when the bundle is made, as that needs MLIR."""

from dataclasses import dataclass

PRECISIONS = {"bf16": "--bf16", "float32": "", "fp16": "--fp16"}
EVERY_AXIS = (
    "--devices 8 --tensor_parallel_degree 2 --sequence_parallel --pipeline_parallel_degree 2"
)
LAYOUTS = {
    "one": "--devices 1",
    "tensor": "--devices 2 --tensor_parallel_degree 2 --recompute",
    "zero-bubble": "--devices 2 --pipeline_parallel_degree 2 --pipeline_schedule_mode ZBV",
    "sharded": "--devices 2 --sharding stage2",
    "every-axis": f"{EVERY_AXIS} --sharding stage2",
}
WIDE_LAYOUTS = {
    "one": "--devices 1",
    "tensor-8": "--tensor_parallel_degree 8 --sequence_parallel",
    "micro-batch-2": "--per_device_train_batch_size 2",
}
TASKS = ["pretrain", "dpo"]
NUMERICS = ["exact", "fast"]


@dataclass(frozen=True)
class Model:
    """A Llama with random weights, and the size of its steps."""

    name: str
    width: int
    intermediate: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int
    tokens: int
    rows: int
    steps: int
    is_tied: bool = False

    def config(self) -> dict[str, str | int]:
        return {
            "model_type": "llama",
            "hidden_size": self.width,
            "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.key_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.tokens,
            "tie_word_embeddings": self.is_tied,
        }

    def step_flops(self) -> float:
        """Of pretraining: 6 for each weight of a product, and causal attention."""
        projections = 2 * self.width * (1 + self.key_heads / self.heads)
        layer = projections + self.tokens + 3 * self.intermediate
        return 6 * self.width * (self.layers * layer + self.vocabulary) * self.tokens * self.rows

    def job(self, task: str) -> str:
        return (
            f"cases/llama_{task}.json --model_name_or_path models/{self.name} --bf16 "
            f"--continue_training false --max_seq_len {self.tokens} --global_batch_size {self.rows}"
        )

    def grpo_job(self) -> str:
        """16 replies at once, to two prompts."""
        return (
            f"cases/llama_grpo.json --model_name_or_path models/{self.name} --bf16 "
            "--continue_training false --global_batch_size 2 --num_generations 8 "
            f"--max_prompt_len {self.tokens // 16} --max_completion_length {self.tokens // 32}"
        )


# By `is_small`. A tied head lets two wide jobs share a GPU.
WIDE_MODELS = {
    False: Model("wide", 4096, 11_008, 2, 32, 8, 152_064, 2048, 2, 2, is_tied=True),
    True: Model("wide-small", 128, 256, 1, 8, 8, 512, 64, 2, 2, is_tied=True),
}
SPEED_MODELS = {
    False: Model("1b", 2048, 5632, 22, 32, 4, 32_000, 4096, 8, 7),
    True: Model("1b-small", 128, 256, 1, 2, 1, 256, 64, 2, 3),
}


def all_plans() -> dict[str, str]:
    """The arguments of `lockstep compile`, by the plan's name."""
    plans = {"fast-data": "cases/llama_dpo.json --devices 2 --numerics fast"}
    for precision, flag in PRECISIONS.items():
        for layout, keys in LAYOUTS.items():
            plans[f"{precision}-{layout}"] = f"cases/llama_dpo.json {keys} {flag}"
    for model in WIDE_MODELS.values():
        for layout, keys in WIDE_LAYOUTS.items():
            plans[f"{model.name}-{layout}"] = f"{model.job('dpo')} {keys}"
    for model in SPEED_MODELS.values():
        plans[f"{model.name}-grpo"] = model.grpo_job()
        for task in TASKS:
            for numerics in NUMERICS:
                keys = f"--numerics {numerics} --per_device_train_batch_size 2"
                plans[f"{model.name}-{task}-{numerics}"] = f"{model.job(task)} {keys}"
    return plans
