"""Time the workloads of pretrained.lua in PyTorch. Needs timm and transformers."""
import argparse
import functools

import torch
from peer import milliseconds

PROMPT, LONGEST = torch.arange(1000, 1032)[None], 256


def resnet18():
    import timm

    net = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    x = torch.randn(1, 3, 224, 224)
    return lambda: net(x)


@functools.cache
def language_model():
    import transformers

    return transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").eval()


def gpt2(is_cached):
    net, cache = language_model(), None

    def step():
        nonlocal cache
        if is_cached and cache and cache.get_seq_length() < LONGEST:
            net(PROMPT[:, :1], past_key_values=cache)
        else:
            cache = net(PROMPT, logits_to_keep=1).past_key_values

    return step


WORKLOADS = {
    "resnet18": resnet18,
    "gpt2-prompt": lambda: gpt2(False),
    "gpt2-token": lambda: gpt2(True),
}
parser = argparse.ArgumentParser()
parser.add_argument("--seconds", type=float, default=2)
parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
args = parser.parse_args()
for name in args.workloads:
    step = WORKLOADS[name]()
    with torch.inference_mode():
        print(f"{name}\teager\t{milliseconds(step, lambda: None, args.seconds):.4f}", flush=True)
