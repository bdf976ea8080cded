"""Prints recorded.json: what timm and transformers compute for the inputs of pretrained_spec.lua.

usage: python record.py [STEP]   keeps every STEPth logit (default: about 20 of each output)
"""
import json
import sys

import timm
import tokenizers
import torch
import transformers

GPT2 = "distilbert/distilgpt2"
TEXTS = [
    "Hello, world! It's 2048; we'LL see.",
    "  two  spaces\t\n\nand an end  ",
    "naïve café\u00a0№5 ½ 日本語 Привет 👩‍🔬\u0085\u180e x_y",
    "a<|endoftext|> b<|endoftext|>",
    "aaaaaaaaaaa\0\x7f",
]


def sample(logits):
    step = int(sys.argv[1]) if len(sys.argv) > 1 else len(logits) // 20
    values = [round(value, 5) for value in logits[::step].tolist()]
    return {"step": step, "values": values, "best": logits.argmax().item()}


torch.set_grad_enabled(False)
waves = torch.arange(1, 3 * 224 * 224 + 1, dtype=torch.float64).pow(1.5).mul(1e-3).sin()
resnet = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
tokenizer = tokenizers.Tokenizer.from_pretrained(GPT2)
gpt2 = transformers.GPT2LMHeadModel.from_pretrained(GPT2).eval()
prompt = torch.tensor([tokenizer.encode("The capital of France is").ids])
greedy = gpt2.generate(prompt, do_sample=False, max_new_tokens=12)
record = {
    "source": ", ".join(
        f"{package.__name__} {package.__version__}"
        for package in (torch, timm, transformers, tokenizers)
    ),
    "resnet18": sample(resnet(waves.float().view(1, 3, 224, 224))[0]),
    "tokens": [[text, tokenizer.encode(text).ids] for text in TEXTS],
    "greedy": greedy[0].tolist(),
    "after_prompt": sample(gpt2(prompt).logits[0, -1]),
    "after_greedy": sample(gpt2(greedy).logits[0, -1]),
}
print("{\n" + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in record.items()) + "\n}")
