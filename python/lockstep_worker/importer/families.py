"""The models of transformers, for models/imported/importer.cc."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from lockstep_worker.importer import tracing
from lockstep_worker.importer.lowering import Fault, Lowering, Storage
from lockstep_worker.serving import Refusal

# A larger model is probed in the precision of its files, which stay mapped and are not copied.
MOST_PROBED_IN_FLOAT32 = 2_000_000_000
Start = tuple[float, float]


class Starts(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Notes the mean and the deviation that each parameter is last filled with."""

    def __init__(self) -> None:
        super().__init__()
        self.by_storage: dict[int, Start] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if name in ("normal_", "uniform_", "fill_", "zero_") and args[0].is_meta:
            given = [*args[1:], *(0, 1)[len(args) - 1 :]]
            first, second = float(given[0]), float(given[1])
            uniform = ((first + second) / 2, (second - first) / math.sqrt(12))
            start = {"normal_": (first, second), "uniform_": uniform}.get(name, (first, 0))
            # An embedding's padding row is cleared on its own.
            if args[0].numel() * args[0].element_size() == args[0].untyped_storage().nbytes():
                self.by_storage[args[0].untyped_storage()._cdata] = start
        return op(*args, **(kwargs or {}))

    def to_meta(self, module: Any, name: str, parameter: Any) -> Any:
        if parameter is None or parameter.is_meta:
            return parameter
        empty = torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        # A constructor gives a vector its values at once, and leaves a matrix empty.
        if parameter.ndim == 1 and (parameter == parameter[0]).all() and parameter[0].isfinite():
            self.by_storage[empty.untyped_storage()._cdata] = (parameter[0].item(), 0)
        return empty


def without_weights(config: Any, trusts_code: bool) -> tuple[Any, dict[str, Start]]:
    """Buffers have their values. Each parameter repeats one zero, and so takes no memory."""
    starts = Starts()
    with (
        torch.nn.modules.module.register_module_parameter_registration_hook(starts.to_meta),
        starts,
    ):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation="eager", trust_remote_code=trusts_code
        )
    found = {}
    for name, parameter in model.named_parameters():
        if start := starts.by_storage.get(parameter.untyped_storage()._cdata):
            found[name] = start
    zeros = {
        id(each): torch.nn.Parameter(
            torch.zeros((), dtype=each.dtype).expand(each.shape), each.requires_grad
        )
        for each in model.parameters()
    }
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, zeros[id(parameter)])
    return model, found


def stored_names(model: Any) -> dict[str, str]:
    """transformers renames some tensors as it loads and saves them."""
    from transformers.core_model_loading import revert_weight_conversion

    tensors = {
        name: torch.empty_like(each, device="meta") for name, each in model.state_dict().items()
    }
    stored = {
        id(each): name for name, each in revert_weight_conversion(model, dict(tensors)).items()
    }
    for name, tensor in tensors.items():
        if id(tensor) not in stored:
            module, _, own = name.rpartition(".")
            raise Fault(
                f"the parameter {own}", module, "is stored in another shape than it is used in"
            )
    return {name: stored[id(tensor)] for name, tensor in tensors.items()}


def read_config(config: dict[str, Any], source: str, revision: str, trusts_code: bool) -> Any:
    """`config` has the job's overrides, and `source` is the folder or the hub's name."""
    own_class = config.get("auto_map", {}).get("AutoConfig")
    if own_class and trusts_code:
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        kind = get_class_from_dynamic_module(own_class, source, revision=revision)
    elif config.get("model_type") in transformers.CONFIG_MAPPING:
        kind = transformers.CONFIG_MAPPING[config["model_type"]]
    elif own_class:
        raise Refusal(
            "the model comes with code of its own, which would have to run.\n"
            "  Read that code, and set trust_remote_code to true."
        )
    else:
        raise Refusal(
            f"transformers {transformers.__version__} does not have it either.\n"
            "  Check its spelling, or install a later transformers."
        )
    if config.get("quantization_config"):
        raise Refusal("it has a quantization_config.\n  Use a model that is not quantized.")
    # Such a key can name a kernel that transformers would download and run.
    made = kind.from_dict(
        {key: config[key] for key in config if not key.endswith("_implementation")}
    )
    made.name_or_path = source
    return made


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Fault as fault:
        raise Refusal(f"{fault}.\n  docs/importing.md lists what can be imported.") from fault
    except (Refusal, ModuleNotFoundError):
        raise
    except Exception as error:  # transformers refuses a config or a file with many kinds of error.
        raise Refusal(
            f"{type(error).__name__}: {error}\n  Check that transformers loads it."
        ) from error


def describe(
    config: dict[str, Any], source_hex: str, revision: str, trusts_code: bool
) -> dict[str, Any]:
    """A path need not be UTF-8, as JSON must."""
    with refusing():
        made = read_config(config, os.fsdecode(bytes.fromhex(source_hex)), revision, trusts_code)
        model, starts = without_weights(made, trusts_code)
        # The ops come first, as they say more of why a family cannot be imported.
        program = tracing.export(model)
        try:
            names = stored_names(model)
        except Fault:
            Lowering(model, Storage()).describe(program)
            raise
        return Lowering(model, Storage(names, starts, has_stored_buffers=False)).describe(program)


def probe(
    config: dict[str, Any],
    source_hex: str,
    revision: str,
    trusts_code: bool,
    parameters: int,
    vocabulary: int,
    most_positions: int,
) -> dict[str, Any]:
    with refusing():
        source = os.fsdecode(bytes.fromhex(source_hex))
        model = transformers.AutoModelForCausalLM.from_pretrained(
            source,
            config=read_config(config, source, revision, trusts_code),
            revision=revision,
            attn_implementation="eager",
            trust_remote_code=trusts_code,
            dtype=torch.float32 if parameters <= MOST_PROBED_IN_FLOAT32 else "auto",
        )
        return tracing.probe(model, vocabulary, most_positions)
