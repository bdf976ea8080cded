"""Exchange adapters with peft_spec.lua. Usage: peft_reference.py FOLDER...

Each folder is a checkpoint, with our adapter in `ours` and a batch in `batch.safetensors`. This
writes an adapter of PEFT's into `theirs`, and into `results.safetensors` the logits with each
adapter and the gradients of ours.
"""
import sys
import warnings

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

SETTINGS = {
    "llama": dict(target_modules="all-linear", use_rslora=True, modules_to_save=["lm_head"]),
    "gpt2": dict(fan_in_fan_out=True, target_modules=["c_attn"], modules_to_save=["c_fc"]),
    "bert": dict(
        task_type="SEQ_CLS", bias="all", rank_pattern={"query": 3}, alpha_pattern={"value": 5}
    ),
}

warnings.filterwarnings("error", message=".*missing adapter keys.*")
torch.manual_seed(1)
for folder in sys.argv[1:]:
    config = transformers.AutoConfig.from_pretrained(folder)
    load = getattr(transformers, config.architectures[0]).from_pretrained
    batch = load_file(f"{folder}/batch.safetensors")
    inputs = dict(input_ids=batch["ids"] - 1, attention_mask=batch["mask"])

    ours = peft.PeftModel.from_pretrained(load(folder), f"{folder}/ours", is_trainable=True).eval()
    logits = ours(**inputs).logits
    torch.nn.functional.cross_entropy(logits.flatten(0, -2), batch["target"] - 1).backward()
    results = {"ours": logits.detach()}
    for name, weight in ours.base_model.model.named_parameters():
        if "lora_" in name:
            results[name.replace(".default", "")] = weight.grad

    settings = peft.LoraConfig(r=2, init_lora_weights=False, **SETTINGS[config.model_type])
    theirs = peft.get_peft_model(load(folder), settings).eval()
    with torch.no_grad():
        for weight in theirs.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight), alpha=0.1)
        results["theirs"] = theirs(**inputs).logits
    theirs.save_pretrained(f"{folder}/theirs")
    save_file(results, f"{folder}/results.safetensors")
