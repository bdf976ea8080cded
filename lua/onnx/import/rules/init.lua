---The rule of each operator, from the files of its family.
---
---A rule takes the builder, the node and the node's inputs, and returns its outputs. One that gives
---any number of outputs returns them as `{ results = list }`.
---@alias onnx.Rule fun(g: onnx.Builder, node: onnx.Node, ...: any): any, any, any
---@alias onnx.Rules table<string, onnx.Rule>

local FAMILIES = [[
  activations constants control convolution elementwise indexing normalization products recurrent
  reductions resizing shapes]]

---@type onnx.Rules
local rules = {}
for family in FAMILIES:gmatch("%a+") do
  for op, rule in pairs(require("onnx.import.rules." .. family)) do
    rules[op] = rule
  end
end
return rules
