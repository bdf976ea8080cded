"""Runs an ONNX file in onnxruntime: run_model.py MODEL < JSON list of inputs > JSON list of outputs"""

import json
import sys

import numpy
import onnx
import onnxruntime

onnx.checker.check_model(sys.argv[1], full_check=True)
session = onnxruntime.InferenceSession(sys.argv[1])
feed = {
    entry.name: numpy.array(values, "int64" if "int64" in entry.type else "float32")
    for entry, values in zip(session.get_inputs(), json.load(sys.stdin))
}
print(json.dumps([output.tolist() for output in session.run(None, feed)]))
