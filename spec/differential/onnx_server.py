"""Runs ONNX files in onnxruntime. Each line of input is a JSON list: the path of a model, whether
to optimise it, then its inputs. Each line of output is a JSON object of the model's outputs and the
types and shapes that it declares, or a string that says why there is none."""

import json
import sys

import numpy
import onnx
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.log_severity_level = 4
levels = onnxruntime.GraphOptimizationLevel

for line in sys.stdin:
    path, optimizes, *inputs = json.loads(line)
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimizes else levels.ORT_DISABLE_ALL
    try:
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, options)
        feed = {
            entry.name: numpy.array(values, "int64" if "int64" in entry.type else "float32")
            for entry, values in zip(session.get_inputs(), inputs)
        }
        entries = session.get_inputs() + session.get_outputs()
        answer = {
            "outputs": [output.tolist() for output in session.run(None, feed)],
            "declared": {entry.name: [entry.type[7:-1], *entry.shape] for entry in entries},
        }
    except Exception as problem:
        answer = str(problem)
    print(json.dumps(answer), flush=True)
