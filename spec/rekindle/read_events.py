"""Prints as JSON what TensorBoard's own reader finds in a folder."""

import io
import json
import sys

from PIL import Image
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.util import tensor_util

reader = plugin_event_accumulator.EventAccumulator(sys.argv[1], size_guidance={"tensors": 0})
reader.Reload()
found = {"graph": {}}
for tag in set(reader.Tags()["tensors"]) - {"__run_graph__"}:
    found[tag] = []
    for event in reader.Tensors(tag):
        value = tensor_util.make_ndarray(event.tensor_proto).tolist()
        if reader.SummaryMetadata(tag).plugin_data.plugin_name == "images":
            picture = Image.open(io.BytesIO(value[2]))
            value = [picture.size, picture.getpixel((0, 0))]
        found[tag].append([event.step, value])
for node in reader.Graph().node if reader.Tags()["graph"] else []:
    shapes = [[dim.size for dim in shape.dim] for shape in node.attr["_output_shapes"].list.shape]
    found["graph"][node.name] = [node.op, list(node.input), shapes]
print(json.dumps(found))
