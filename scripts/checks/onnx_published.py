"""Runs published models in ONNX Runtime: onnx_published.py FOLDER

It writes links and .npz files as onnx_models.py does, without gradients.
"""

import os
import sys

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download

random = numpy.random.default_rng(1)


def sentences(n):
    ids = random.integers(1000, 30000, (1 + n, 6 + 5 * n))
    mask = numpy.ones_like(ids)
    mask[0, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def phonemes(n):
    """The first and the last scale are those of its noise."""
    ids, scales = random.integers(1, 60, (1, 3 + 7 * n)), numpy.float32([0, 1, 0])
    return {"input": ids, "input_lengths": numpy.array([ids.shape[1]]), "scales": scales}


VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
for name, source, make_inputs in [
    ("minilm", ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), sentences),
    ("piper", ("rhasspy/piper-voices", VOICE), phonemes),
]:
    stem, path, arrays = f"{sys.argv[1]}/{name}.published", hf_hub_download(*source), {}
    os.symlink(path, stem + ".onnx")
    session = onnxruntime.InferenceSession(path)
    for trial in (0, 1):
        feed = make_inputs(trial)
        arrays[f"{trial}:output"] = session.run(None, feed)[0]
        arrays.update({f"{trial}:{key}": x for key, x in feed.items()})
    numpy.savez(stem + ".npz", **arrays)
