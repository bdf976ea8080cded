"""Exports tiny models of torchvision, timm and transformers, by both of PyTorch's exporters.

onnx_models.py FOLDER [NAME...] writes NAME.EXPORTER.onnx, and beside it an .npz file that holds
inputs of two sizes, ONNX Runtime's outputs for them, and PyTorch's gradients for the second.
"""

import sys
import warnings

import numpy
import onnxruntime
import timm
import torch
import transformers as hf
from torch import nn
from torchvision import models as tv


class Named(nn.Module):
    """Gives a model positional inputs and one output."""

    def __init__(self, model, names=(), output=0):
        super().__init__()
        self.model, self.names, self.output = model, names, output

    def forward(self, a, b=None):
        if not self.names:
            return self.model(a)[self.output]
        return self.model(**dict(zip(self.names, (a, b))))[self.output]


def images(side, grows=0):
    """Inputs by trial, and their free dimensions."""
    free = {0: "batch", 2: "height", 3: "width"} if grows else {0: "batch"}
    return lambda n: [torch.randn(2 + n, 3, side + n * grows, side + 2 * n * grows)], free


def tokens(n):
    mask = torch.ones(2 + n, 7 + 2 * n, dtype=torch.long)
    mask[0, -2:] = 0
    return [torch.randint(3, 50, mask.shape), mask]


def text(model):
    return Named(model, ("input_ids", "attention_mask")), (tokens, {0: "batch", 1: "length"})


def recurrent(model):
    return Named(model), (lambda n: [torch.randn(3 + n, 5 + n, 4)], {0: "a", 1: "b"})


def segmenter():
    backbone = tv._utils.IntermediateLayerGetter(small_resnet(), {"layer2": "out"})
    head = nn.Sequential(tv.segmentation.deeplabv3.ASPP(128, [2, 3], 8), nn.Conv2d(8, 3, 1))
    return Named(tv.segmentation.DeepLabV3(backbone, head), output="out")


def small_resnet():
    return tv.ResNet(tv.resnet.BasicBlock, [1, 1, 1, 1], 5)


def mobilenet():
    block = tv.mobilenetv3.InvertedResidualConfig
    blocks = [block(16, 3, 16, 16, True, "RE", 2, 1, 1), block(16, 5, 32, 16, True, "HS", 1, 1, 1)]
    return tv.MobileNetV3(blocks, 16, 5)


SIZES = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24)
TEXT = dict(SIZES, vocab_size=50)
SWIN = dict(img_size=32, patch_size=2, embed_dim=8, depths=(2, 1), num_heads=(2, 2), window_size=4)
MODELS = {
    "resnet": lambda: (small_resnet(), images(32, 8)),
    "mobilenet": lambda: (mobilenet(), images(16, 4)),
    "bert": lambda: text(hf.BertModel(hf.BertConfig(**TEXT))),
    "vit": lambda: (tv.VisionTransformer(16, 4, 1, 2, 16, 24, num_classes=5), images(16)),
    "swin": lambda: (tv.SwinTransformer([2, 2], 8, [2, 1], [2, 2], [4, 4], num_classes=5), images(24)),
    "deeplab": lambda: (segmenter(), images(32, 8)),
    "lstm": lambda: recurrent(nn.LSTM(4, 6, 2, bidirectional=True)),
    "gru": lambda: recurrent(nn.GRU(4, 6, batch_first=True, bidirectional=True)),
    "rnn": lambda: recurrent(nn.RNN(4, 6)),
    "shufflenet": lambda: (tv.ShuffleNetV2([2, 1, 1], [8, 8, 16, 16, 16], 5), images(32)),
    "densenet": lambda: (tv.DenseNet(4, (2, 1), 8, 2, num_classes=5), images(32)),
    "timm_vit": lambda: (
        timm.models.VisionTransformer(16, 4, num_classes=5, embed_dim=16, depth=1, num_heads=2),
        images(16),
    ),
    "timm_swin": lambda: (timm.models.SwinTransformer(num_classes=5, **SWIN), images(32)),
    "timm_swin2": lambda: (timm.models.SwinTransformerV2(num_classes=5, **SWIN), images(32)),
    "timm_convnext": lambda: (
        timm.models.ConvNeXt(num_classes=5, depths=(1,) * 4, dims=(8,) * 4, use_grn=True),
        images(32, 32),
    ),
    "timm_efficientnet": lambda: (
        timm.create_model("test_efficientnet_gn", num_classes=5, pad_type="same"),
        images(32),
    ),
    "roberta": lambda: text(hf.RobertaModel(hf.RobertaConfig(attn_implementation="eager", **TEXT))),
    "t5": lambda: text(
        hf.T5EncoderModel(hf.T5Config(50, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2))
    ),
    "gpt2": lambda: text(
        hf.GPT2Model(hf.GPT2Config(50, 32, n_embd=16, n_layer=1, n_head=2, use_cache=False))
    ),
    "llama": lambda: text(
        hf.LlamaModel(hf.LlamaConfig(num_key_value_heads=1, use_cache=False, **TEXT))
    ),
    "segformer": lambda: (
        Named(
            hf.SegformerForSemanticSegmentation(
                hf.SegformerConfig(
                    num_encoder_blocks=2,
                    depths=[1, 1],
                    sr_ratios=[2, 1],
                    hidden_sizes=[8, 16],
                    decoder_hidden_size=8,
                )
            )
        ),
        images(32, 16),
    ),
    "wav2vec2": lambda: (
        Named(
            hf.Wav2Vec2Model(
                hf.Wav2Vec2Config(
                    conv_dim=(8, 8),
                    conv_stride=(3, 2),
                    conv_kernel=(5, 3),
                    num_conv_pos_embeddings=4,
                    num_conv_pos_embedding_groups=2,
                    **SIZES,
                )
            )
        ),
        (lambda n: [torch.randn(2 + n, 60 + 13 * n)], {0: "batch", 1: "length"}),
    ),
}


def gradients(model, inputs):
    """Those of the sum of `gradOutput * output`, with the parameters that they belong to."""
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    model.zero_grad()
    output = model(*inputs)
    arrays = {"gradOutput": torch.randn_like(output)}
    output.backward(arrays["gradOutput"])
    if inputs[0].grad is not None:
        arrays["gradInput"] = inputs[0].grad
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            arrays["value:" + name], arrays["gradient:" + name] = parameter, parameter.grad
    return {name: value.detach().numpy() for name, value in arrays.items()}


def export(stem, model, make_inputs, free, dynamo, optimize):
    example = tuple(make_inputs(0))
    names = ["x", "mask"][: len(example)]
    if dynamo:
        # This exporter unrolls a recurrent layer, and still calls its length free.
        is_unrolled = isinstance(getattr(model, "model", None), nn.RNNBase)
        shapes = [{d: torch.export.Dim.AUTO for d in free if not is_unrolled} for _ in names]
        sizes = {"dynamic_shapes": shapes, "optimize": optimize}
    else:
        sizes = {"dynamic_axes": {name: free for name in names}}
    torch.onnx.export(
        model, example, stem + ".onnx", input_names=names, dynamo=dynamo, verbose=False, **sizes
    )
    session = onnxruntime.InferenceSession(stem + ".onnx")
    # An exporter fixes the sizes that it cannot trace.
    is_free = all(isinstance(session.get_inputs()[0].shape[d], str) for d in free)
    arrays = {}
    for trial in (0, 1):
        inputs = make_inputs(trial if is_free else 0)
        feed = {name: x.numpy() for name, x in zip(names, inputs)}
        arrays[f"{trial}:output"] = session.run(None, feed)[0]
        arrays.update({f"{trial}:{name}": x for name, x in feed.items()})
    expected = model(*inputs).detach().numpy()
    assert numpy.allclose(arrays["1:output"], expected, 1e-3, 1e-3), "its file gives other results"
    numpy.savez(stem + ".npz", **arrays, **gradients(model, inputs))


warnings.simplefilter("ignore")
torch.set_num_threads(1)
for dynamo in (False, True):
    for name in sys.argv[2:] or MODELS:
        torch.manual_seed(1)
        model, (make_inputs, free) = MODELS[name]()
        for parameter in model.eval().parameters():  # No two are equal, and none is all zeros.
            parameter.data += 0.05 * torch.randn_like(parameter)
        stem = f"{sys.argv[1]}/{name}.{'dynamo' if dynamo else 'script'}"
        # Its optimiser damages some models, which are then exported without it.
        for optimize in (True, False)[: 1 + dynamo]:
            try:
                export(stem, model, make_inputs, free, dynamo, optimize)
                break
            except Exception as error:
                print(f"PyTorch fails on {stem}: {str(error)[:100]!r}", flush=True)
