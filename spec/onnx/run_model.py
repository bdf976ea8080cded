"""Runs an ONNX file in onnxruntime: run_model.py MODEL < JSON list of inputs > JSON list of outputs"""

import json
import sys

import numpy
import onnx
import onnxruntime

onnx.checker.check_model(sys.argv[1], full_check=True)
session = onnxruntime.InferenceSession(sys.argv[1])
inputs = [numpy.array(values, dtype=numpy.float32) for values in json.load(sys.stdin)]
feed = {entry.name: values for entry, values in zip(session.get_inputs(), inputs)}
print(json.dumps([output.tolist() for output in session.run(None, feed)]))
