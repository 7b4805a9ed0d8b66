"""Repeat a run of `simnet train` in one process, with transformers' Llama in f32.

The folder has the model's config.json, and these files:

    plan.json          pytorchPlan in pytorch.go
    steps.i32          [sequence, tokens or targets, length], for all the steps in order
    held_out.i32       the same, for the last held-out loss
    model.safetensors  the founders' weights, if the curve is wanted
    bridges.f32        [stage, width, width]: what follows each stage, with the weights

It prints the speed without bridges and, given the weights, the losses with them.

Needs torch 2.10 and transformers 5. Run: python pytorch.py FOLDER
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from safetensors.torch import load_file

TIMED_SECONDS = 20
NO_TARGET = -1


def read(path: Path, kind: str, *shape: int) -> Any:
    return torch.from_numpy(numpy.fromfile(path, kind)).reshape(shape)


def new_model(folder: Path) -> Any:
    """A Llama whose norms have no scales to learn, as a stage's have none."""
    config = transformers.AutoConfig.from_pretrained(folder, use_cache=False)
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_config(config, dtype=torch.float32, attn_implementation="sdpa")
    for weight in model.parameters():
        weight.requires_grad = weight.dim() == 2
    return model


def targets(sequences: Any) -> int:
    return int((sequences[:, 1] != NO_TARGET).sum())


def mean_loss(model: Any, sequences: Any) -> Any:
    logits = model(sequences[:, 0].long()).logits.flatten(0, 1)
    wanted = sequences[:, 1].long().flatten()
    return torch.nn.functional.cross_entropy(logits, wanted, ignore_index=NO_TARGET)


def matrices(module: Any) -> list[Any]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def train(model: Any, plan: Any, steps: Any) -> Iterator[float]:
    """Yield each step's loss."""
    layers, weights = model.model.layers, matrices(model)
    ends = [model.model.embed_tokens.weight, model.lm_head.weight]
    muon = plan["optimiser"] == "muon"
    plain = ends if muon else weights
    rules: list[Any] = [
        torch.optim.AdamW(plain, betas=(0.9, 0.99), weight_decay=0.1, fused=True)
    ]
    if muon:
        rules.append(torch.optim.Muon(matrices(layers), adjust_lr_fn="match_rms_adamw"))
    for rate, sequences in zip(plan["rates"], steps):
        model.zero_grad()
        loss = mean_loss(model, sequences)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        for rule in rules:
            rule.param_groups[0]["lr"] = rate
            rule.step()
        yield loss.item()


def speed(folder: Path, plan: Any, steps: Any) -> dict[str, float]:
    """Time the steps after the first, which allocates."""
    run = train(new_model(folder), plan, steps)
    next(run)
    began, used, tokens = time.perf_counter(), time.process_time(), 0
    for _, sequences in zip(run, steps[1:]):
        tokens += targets(sequences)
        if time.perf_counter() - began > TIMED_SECONDS:
            break
    return {
        "tokens_a_second": tokens / (time.perf_counter() - began),
        "tokens_a_cpu_second": tokens / (time.process_time() - used),
    }


def curve(folder: Path, plan: Any, steps: Any) -> dict[str, Any]:
    model = new_model(folder)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    width = model.config.hidden_size
    bridges = read(folder / "bridges.f32", "<f4", -1, width, width)
    for end, bridge in zip([*plan["first_layers"][1:], 0], bridges, strict=True):
        last = model.model.layers[end - 1]
        last.register_forward_hook(lambda _layer, _in, out, b=bridge: out @ b)
    losses = list(train(model, plan, steps))
    held_out = read(folder / "held_out.i32", "<i4", -1, 2, plan["length"])
    with torch.no_grad():
        sums = [targets(s) * mean_loss(model, s).item() for s in held_out.split(8)]
    return {"losses": losses, "held_out": sum(sums) / targets(held_out)}


def main() -> None:
    folder = Path(sys.argv[1])
    plan = json.loads((folder / "plan.json").read_text())
    torch.set_num_threads(plan["threads"])
    steps = read(folder / "steps.i32", "<i4", -1, 2, plan["length"])
    steps = steps.split(plan["sequences"])
    result: dict[str, Any] = {
        "version": torch.__version__,
        **speed(folder, plan, steps),
    }
    if (folder / "model.safetensors").exists():
        result |= curve(folder, plan, steps)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
