"""Runs ONNX files in onnxruntime. Each line of input is a JSON list: the path of a model, then its
inputs. Each line of output is a JSON list of that model's outputs, or a string that says why not."""

import json
import sys

import numpy
import onnx
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.log_severity_level = 4
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

for line in sys.stdin:
    path, *inputs = json.loads(line)
    try:
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, options)
        feed = {
            entry.name: numpy.array(values, "int64" if "int64" in entry.type else "float32")
            for entry, values in zip(session.get_inputs(), inputs)
        }
        answer = [output.tolist() for output in session.run(None, feed)]
    except Exception as problem:
        answer = str(problem)
    print(json.dumps(answer), flush=True)
