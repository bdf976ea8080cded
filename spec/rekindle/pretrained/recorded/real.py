"""Prints real.json: what transformers, timm and sentence-transformers make of published models.

usage: python real.py [NAME...]   the default is the models of real_spec.lua
"""
import json
import sys

import PIL.Image
import sentence_transformers
import timm
import torch
import transformers

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "facebook/dinov2-small",
    "sentence-transformers/all-MiniLM-L6-v2",
    "timm/resnet18.a1_in1k",
]
TEXTS = ["What a naïve, wonderful film!", "Dull."]
PROMPT = "The capital of France is"
MESSAGES = [{"role": "user", "content": "Name three rivers."}]


def numbers(tensor):
    step = max(tensor.numel() // 20, 1)
    return {"step": step, "values": [round(x, 6) for x in tensor.flatten()[::step].tolist()]}


def picture():
    """As in real_spec.lua."""
    levels = torch.arange(1, 3 * 300 * 401 + 1).view(3, 300, 401) // 7 * 3 % 256
    return PIL.Image.fromarray(levels.byte().permute(1, 2, 0).numpy())


def record(name):
    if name.startswith("timm/"):
        model = timm.create_model("hf-hub:" + name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
        return {"classify": numbers(model(transform(picture())[None])), "is_image": True}
    if name.startswith("sentence-transformers/"):
        encoder = sentence_transformers.SentenceTransformer(name, device="cpu")
        return {"embed": numbers(encoder.encode(TEXTS, convert_to_tensor=True))}
    class_name = transformers.AutoConfig.from_pretrained(name).architectures[0]
    model = getattr(transformers, class_name).from_pretrained(name, dtype=torch.float32)
    if model.main_input_name == "pixel_values":
        processor = transformers.AutoImageProcessor.from_pretrained(name, use_fast=False)
        output = model(**processor(picture(), return_tensors="pt"))[0]
        key, output = ("embed", output[:, 0]) if output.dim() == 3 else ("classify", output)
        return {key: numbers(output), "is_image": True}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if class_name.endswith("SequenceClassification"):
        return {"classify": numbers(model(**tokenizer(TEXTS, padding=True, return_tensors="pt"))[0])}
    ids = tokenizer(PROMPT, return_tensors="pt").input_ids
    case = {"forward": numbers(model(ids)[0])}
    if class_name.endswith(("CausalLM", "LMHeadModel")):
        if tokenizer.chat_template:
            ids = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
        new = model.generate(ids, max_new_tokens=24, do_sample=False)[0, ids.shape[1]:]
        case["greedy"] = tokenizer.decode(new, skip_special_tokens=True)
    return case


torch.set_grad_enabled(False)
source = ", ".join(f"{p.__name__} {p.__version__}" for p in (transformers, timm, sentence_transformers))
cases = {"shared": {"source": source, "texts": TEXTS, "prompt": PROMPT, "messages": MESSAGES}}
cases.update({name: record(name) for name in sys.argv[1:] or MODELS})
print("{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(case)}" for key, case in cases.items()) + "\n}")
