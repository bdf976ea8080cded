"""Writes tiny.json: tiny checkpoints of every family, and what transformers and timm make of them.

No weights are stored. Each is a function of its name, as in spec/support/checkpoints.lua.
usage: python tiny.py [FOLDER]   also leaves the checkpoints in FOLDER
"""
import json
import math
import pathlib
import sys
import tempfile

import PIL.Image
import safetensors.torch
import sentence_transformers as st
import timm
import tokenizers
import torch
import transformers

TEXTS = ["the cat sat", " A dog, the cat and a bird sat ", "dog"]
PROMPT = "the cat sat and the dog " * 7  # more tokens than are read at once
WORDS = "[CLS] [PAD] [SEP] [UNK] the cat dog bird sat and a , é 日本 ##s".split()
WORDS += [f"w{i}" for i in range(24 - len(WORDS))]

EAGER = dict(attn_implementation="eager")  # the other ways ignore how GPT-2 scales its scores
SMALL = dict(vocab_size=24, hidden_size=32, num_hidden_layers=1, num_attention_heads=2,
             intermediate_size=24, max_position_embeddings=80)
DISTIL = dict(vocab_size=24, dim=32, n_layers=1, n_heads=4, hidden_dim=24)
GPT2 = dict(vocab_size=24, n_embd=32, n_layer=2, n_head=4, n_positions=80, bos_token_id=0,
            eos_token_id=2)
LLAMA = dict(SMALL, num_attention_heads=4, bos_token_id=0, eos_token_id=2)
VIT = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=16, patch_size=4)
RESNET = dict(embedding_size=4, hidden_sizes=[8, 16], depths=[2, 1], num_labels=3)
LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
              original_max_position_embeddings=32)

CASES = {
    "bert": ("BertModel", dict(SMALL, num_hidden_layers=2)),
    "bert-classes": ("BertForSequenceClassification", dict(SMALL, num_labels=3, hidden_act="relu")),
    "bert-masked": ("BertForPreTraining", dict(SMALL, hidden_act="gelu_new", layer_norm_eps=0.01)),
    "bert-tokens": ("BertForTokenClassification", SMALL),
    "distilbert-classes": ("DistilBertForSequenceClassification", DISTIL),
    "distilbert-masked": ("DistilBertForMaskedLM", dict(DISTIL, sinusoidal_pos_embds=True)),
    "distilbert-answers": ("DistilBertForQuestionAnswering", dict(DISTIL, activation="relu")),
    "roberta-masked": ("RobertaForMaskedLM", dict(SMALL, type_vocab_size=1)),
    "xlmr-classes": ("XLMRobertaForSequenceClassification", dict(SMALL, num_labels=4)),
    "gpt2": ("GPT2LMHeadModel", GPT2),
    "gpt2-untied": ("GPT2LMHeadModel", dict(GPT2, n_inner=20, tie_word_embeddings=False,
                                            scale_attn_by_inverse_layer_idx=True)),
    "gpt2-classes": ("GPT2ForSequenceClassification",
                     dict(GPT2, n_layer=1, pad_token_id=1, scale_attn_weights=False)),
    "llama": ("LlamaForCausalLM", dict(LLAMA, num_hidden_layers=2, num_key_value_heads=2)),
    "llama3": ("LlamaForCausalLM", dict(LLAMA, num_key_value_heads=1, head_dim=16, mlp_bias=True,
                                        attention_bias=True, tie_word_embeddings=True,
                                        rope_theta=500.0, rope_scaling=LLAMA3)),
    "llama-dynamic": ("LlamaForCausalLM", dict(LLAMA, max_position_embeddings=16,
                                               rope_scaling=dict(type="dynamic", factor=4.0))),
    "llama-classes": ("LlamaForSequenceClassification",
                      dict(LLAMA, pad_token_id=1, rope_scaling=dict(rope_type="yarn", factor=2.0))),
    "vit": ("ViTModel", dict(VIT, intermediate_size=24, qkv_bias=False, image_size=[16, 24]),
            "ViT", dict(size=dict(height=16, width=24), resample=1)),
    "vit-classes": ("ViTForImageClassification", dict(VIT, intermediate_size=24, num_labels=3),
                    "ViT", dict(size=16)),
    "dinov2": ("Dinov2Model", dict(VIT, image_size=28, drop_path_rate=0.1),
               "Bit", dict(size=dict(shortest_edge=23), crop_size=dict(height=16, width=20))),
    "dinov2-classes": ("Dinov2ForImageClassification", dict(VIT, use_swiglu_ffn=True),
                       "Bit", dict(size=dict(shortest_edge=48), crop_size=44, resample=2)),
    "resnet": ("ResNetModel", dict(RESNET, layer_type="basic", downsample_in_first_stage=True),
               "ConvNext", dict(size=dict(shortest_edge=32))),
    "resnet-classes": ("ResNetForImageClassification",
                       dict(RESNET, downsample_in_bottleneck=True, hidden_act="silu"),
                       "ConvNext", dict(size=dict(shortest_edge=24), crop_pct=0.9, resample=3)),
}


def noise(name, count):
    """Numbers from -1 to 1, computed exactly."""
    seed = 0
    for byte in name.encode():
        seed = (seed * 31 + byte) % 65521
    i = torch.arange(1, count + 1, dtype=torch.float64)
    return (i * (i * 419 + seed)).remainder(65521) / 32760 - 1


def fill(model, shapes):
    for name, tensor in model.state_dict().items():
        if name in shapes and tensor.is_floating_point():
            values = noise(name, tensor.numel()).view(tensor.shape)
            if tensor.dim() > 1:
                tensor.copy_(values * math.sqrt(3 * len(tensor) / tensor.numel()))
            else:
                tensor.copy_(values * 0.3 + (not name.endswith(("bias", "mean"))))


def shapes_in(path):
    return {name: list(t.shape) for name, t in safetensors.torch.load_file(path).items()}


def numbers(tensor):
    """Some of its elements, at a step that is no divisor of a size."""
    step = 1 if tensor.numel() <= 48 else 7 if tensor.numel() <= 256 else 23
    return {"step": step, "values": [round(x, 6) for x in tensor.flatten()[::step].tolist()]}


def make_tokenizer():
    model = tokenizers.models.WordPiece({word: i for i, word in enumerate(WORDS)})
    raw = tokenizers.Tokenizer(model)
    raw.normalizer = tokenizers.normalizers.Lowercase()
    raw.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    raw.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    raw.decoder = tokenizers.decoders.WordPiece(cleanup=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=raw, pad_token="[PAD]",
                                                model_input_names=["input_ids", "attention_mask"])


def record_text(model, tokenizer, folder):
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    result = model(**batch)
    output = result[0]
    if "start_logits" in result:
        output = torch.stack([result.start_logits, result.end_logits], -1)
    record = {"forward": numbers(output[batch.attention_mask == 1] if output.dim() == 3 else output)}
    encoder = st.SentenceTransformer(str(folder), device="cpu", model_kwargs=EAGER)
    record["embed"] = numbers(encoder.encode(TEXTS, convert_to_tensor=True))
    if model.config.architectures[0] == "BertForSequenceClassification":
        pair = tokenizer(TEXTS[0], TEXTS[1], return_tensors="pt", return_token_type_ids=True)
        record["pair"] = numbers(model(**pair).logits)
    if model.config.architectures[0].endswith(("LMHeadModel", "CausalLM")):
        ids = tokenizer(PROMPT, return_tensors="pt").input_ids
        for key, penalty in (("greedy", 1.0), ("penalized", 1.5)):
            new = model.generate(ids, max_new_tokens=12, repetition_penalty=penalty)[0].tolist()
            whole, start = (tokenizer.decode(x, True) for x in (new[: len(new) - (new[-1] == 2)], ids[0]))
            record[key] = whole[len(start):]
    return record


def record_sentences(folder):
    """Every pooling, a dense layer, a prompt and a length limit."""
    modes = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"
    pooling = st.models.Pooling(32, **{f"pooling_mode_{mode}": True for mode in modes.split()})
    dense = st.models.Dense(6 * 32, 5)
    fill(dense, dense.state_dict())
    modules = [st.models.Transformer(str(folder / "bert"), max_seq_length=8), pooling, dense]
    encoder = st.SentenceTransformer(modules=modules + [st.models.Normalize()], device="cpu",
                                     prompts={"query": "bird "}, default_prompt_name="query")
    encoder.save(str(folder / "sentences"), create_model_card=False)
    return {"embed": numbers(encoder.encode(TEXTS, convert_to_tensor=True))}


def record_timm(folder, picture):
    model = timm.create_model("resnet10t", num_classes=3).eval()
    fill(model, model.state_dict())
    model.pretrained_cfg = dict(input_size=[3, 32, 32], crop_pct=0.9, interpolation="bicubic",
                                architecture="resnet10t", num_classes=3)
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
    pixels = transform(picture)[None]
    features = model.forward_head(model.forward_features(pixels), pre_logits=True)
    return {"pixels": numbers(pixels[..., 0]), "forward": numbers(model(pixels)), "embed": numbers(features)}


def record_case(folder, tokenizer, picture, class_name, settings, processor=None, steps=None):
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**settings, **EAGER)).eval()
    model.save_pretrained(folder)
    fill(model, shapes_in(folder / "model.safetensors"))
    model.save_pretrained(folder)
    if not processor:
        tokenizer.save_pretrained(folder)
        return record_text(model, tokenizer, folder)
    processor = getattr(transformers, processor + "ImageProcessor")(**steps)
    processor.save_pretrained(folder)
    pixels = processor(picture, return_tensors="pt").pixel_values
    base, output = model.base_model(pixels), model(pixels)
    features = base.pooler_output if base[0].dim() == 4 else base[0][:, 0]
    forward = features if output[0].dim() == 4 else output[0]
    return {"pixels": numbers(pixels[..., 0]), "forward": numbers(forward), "embed": numbers(features)}


def main(root):
    torch.set_grad_enabled(False)
    tokenizer = make_tokenizer()
    levels = (noise("picture", 3 * 37 * 53) * 127 + 128).floor().byte().view(3, 37, 53)
    picture = PIL.Image.fromarray(levels.permute(1, 2, 0).numpy())
    cases = {name: record_case(root / name, tokenizer, picture, *case) for name, case in CASES.items()}
    cases["sentences"] = record_sentences(root)
    cases["timm"] = record_timm(root / "timm", picture)
    for name, case in cases.items():
        case["files"] = {}
        for path in sorted((root / name).rglob("*.*")):
            key = str(path.relative_to(root / name))
            if path.suffix == ".safetensors":
                case["files"][key] = shapes_in(path)
            elif "token" not in key:
                case["files"][key] = json.dumps(json.loads(path.read_text()))
    shared = {
        "source": ", ".join(f"{p.__name__} {p.__version__}" for p in (transformers, timm, st, PIL)),
        "texts": TEXTS,
        "prompt": PROMPT,
        "tokenizer": {path.name: json.dumps(json.loads(path.read_text()))
                      for path in (root / "bert").glob("tokenizer*")},
    }
    lines = [f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
             for key, value in {"shared": shared, **cases}.items()]
    pathlib.Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(pathlib.Path(sys.argv[1] if sys.argv[1:] else scratch))
