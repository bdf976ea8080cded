"""Writes models with inputs and expected outputs, for spec/onnx/cases.lua to check.

write_cases.py FOLDER graphs FILE       models in ONNX's text syntax, run by ONNX Runtime
write_cases.py FOLDER nodes OPERATOR... the onnx package's own tests that need only these operators

FOLDER/cases.json lists the cases, and says where in FOLDER/arrays.bin each array lies, as doubles.
"""

import json
import sys
import warnings
import zlib

import numpy
import onnx
from onnx import numpy_helper

folder, cases = sys.argv[1], []
arrays = open(folder + "/arrays.bin", "wb")


def store(named_arrays):
    stored = {}
    for name, array in named_arrays:
        stored[name] = {"shape": array.shape, "offset": arrays.tell(), "type": str(array.dtype)}
        arrays.write(array.astype("<f8").tobytes())
    return stored


def write(name, variant, model, trials):
    path = f"{folder}/{name}.{variant}.onnx"
    onnx.save(model, path)
    operators = [node.op_type for node in model.graph.node]
    cases.append(dict(name=name, variant=variant, path=path, operators=operators, trials=trials))


def graphs(path):
    """Each is run twice, with other sizes for the dimensions that have names."""
    import onnxruntime

    for text in open(path).read().split("\n\n"):
        if "=>" not in text:
            continue
        header = "" if "opset_import" in text else '<ir_version: 10, opset_import: ["": 20]>'
        model, random = onnx.parser.parse_model(header + text), numpy.random.default_rng(1)
        for entry in [entry for entry in model.graph.input if entry.name.startswith("w")]:
            shape = [size.dim_value for size in entry.type.tensor_type.shape.dim]
            weight = random.uniform(-1, 1, shape).astype("float32")
            model.graph.initializer.append(numpy_helper.from_array(weight, entry.name))
            model.graph.input.remove(entry)
        session, trials = onnxruntime.InferenceSession(model.SerializeToString()), []
        for growth in (0, 3):
            feed = {}
            for entry in session.get_inputs():
                shape = [
                    size if isinstance(size, int) else 2 + zlib.crc32(size.encode()) % 4 + growth
                    for size in entry.shape
                ]
                is_float = entry.type == "tensor(float)"
                values = random.normal(size=shape) if is_float else random.integers(0, 2, shape)
                feed[entry.name] = numpy.array(values, "float32" if is_float else entry.type[7:-1])
            outputs = zip([entry.name for entry in session.get_outputs()], session.run(None, feed))
            trials.append({"inputs": store(feed.items()), "outputs": store(outputs)})
        write(model.graph.name, "graph", model, trials)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return numpy.asarray(value) if isinstance(value, (numpy.ndarray, numpy.generic)) else None


def nodes(*operators):
    """A test gives even weights as inputs. So it is also written with those after the first, and
    with all of them, as initialisers."""
    from onnx.backend.test.case.node import collect_testcases

    for case in collect_testcases():
        graph = case.model.graph
        if "_expanded" in case.name or any(node.op_type not in operators for node in graph.node):
            continue
        # An operator that has never changed is tested at the first opset.
        case.model.opset_import[0].version = max(case.model.opset_import[0].version, 7)
        inputs, outputs = (
            [(entry.name, as_array(value)) for entry, value in zip(entries, values)]
            for entries, values in zip((graph.input, graph.output), case.data_sets[0])
        )
        if any(array is None or array.dtype.kind in "OSUc" for _, array in inputs + outputs):
            write(case.name, "inputs", case.model, [])
            continue
        for variant, count in (("inputs", len(inputs)), ("weights", 1), ("constants", 0)):
            if variant != "inputs" and count >= len(inputs):
                continue
            model = onnx.ModelProto()
            model.CopyFrom(case.model)
            del model.graph.input[count:]
            for name, array in inputs[count:]:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
            trial = {"inputs": store(inputs[:count]), "outputs": store(outputs)}
            write(case.name, variant, model, [trial])


warnings.simplefilter("ignore")
{"graphs": graphs, "nodes": nodes}[sys.argv[2]](*sys.argv[3:])
arrays.close()
with open(folder + "/cases.json", "w") as index:
    json.dump(cases, index)
