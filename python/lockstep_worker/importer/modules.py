"""A user's own nn.Module as a model folder, for `lockstep.train(job, model=module)`."""

import json
import sys
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from lockstep_worker.importer import tracing
from lockstep_worker.importer.lowering import Fault, Storage

# models/imported/importer.cc reads these.
DESCRIPTION_KEY = "lockstep_description"
PROBE_FILE = "lockstep_probe.json"
OWN_TYPE = "imported"


def start_of(parameter: Any) -> tuple[float, float]:
    floats = parameter.detach().float().nan_to_num(0, 0, 0)
    return floats.mean().item(), floats.std(correction=0).item()


def write_folder(model: Any, folder: Path) -> None:
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_meta:
            raise Fault(f"the tensor {name}", "", "is on the meta device, and has no values")
    starts = {name: start_of(each) for name, each in model.named_parameters()}
    description = tracing.describe(model, Storage(starts=starts))
    config = {"model_type": OWN_TYPE, "vocab_size": description["vocabulary"]}
    transformers = sys.modules.get("transformers")
    if transformers and isinstance(model, transformers.PreTrainedModel):
        config = json.loads(model.config.to_json_string())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {DESCRIPTION_KEY: description}))
    tensors = {name: each.detach().cpu().contiguous() for name, each in model.named_parameters()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    probe = tracing.probe(model, description["vocabulary"], description["most_positions"])
    (folder / PROBE_FILE).write_text(json.dumps(probe))


def complete_result(model: Any, folder: Path) -> None:
    """Adds what a strict load_state_dict() asks for: buffers, unused and tied parameters."""
    file = folder / "model.safetensors"
    if not file.exists():
        return
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if config["model_type"] != OWN_TYPE:
        # A description would outlive later changes to the config.
        config.pop(DESCRIPTION_KEY, None)
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tensors = load_file(file)
    first_names = {id(parameter): name for name, parameter in model.named_parameters()}
    missing = {
        name: tensors.get(first_names.get(id(tensor), name), tensor)
        for name, tensor in model.state_dict(keep_vars=True).items()
        if name not in tensors
    }
    added = {name: each.detach().cpu().contiguous().clone() for name, each in missing.items()}
    if added:
        unfinished = file.with_name(file.name + ".incomplete")
        save_file(tensors | added, unfinished, {"format": "pt"})
        unfinished.replace(file)
