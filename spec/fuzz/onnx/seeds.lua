-- usage: th spec/fuzz/onnx/seeds.lua FOLDER
-- Writes a small model for every operator, with inputs that suit many of them, and a few by hand.
local files = require("spec.support.files")
local messages = require("spec.onnx.messages")

local node = messages.node

local constants = {
  messages.floats("w", { 2, 2, 1, 1 }),
  messages.floats("b", { 2 }),
  messages.integers("i", { 1 }),
  messages.integers("pads", { 0, 0, 1, 0, 0, 0, 0, 1 }),
}

local function write(name, nodes)
  files.write(arg[1] .. "/" .. name, messages.model(nodes, constants, { "N", 2, "H", 2 }))
end

for op, rule in pairs(require("onnx.import.rules")) do
  write(op, { node(op, debug.getinfo(rule, "u").nparams > 3 and "x i" or "x", "y") })
end
local window = { kernel_shape = { 1, 1 }, strides = { 2, 1 }, pads = { 1, 0, 0, 1 } }
write("windows", { node("Conv", "x w b", "a", window), node("AveragePool", "a", "y", window) })
write("norm", { node("BatchNormalization", "x b b b b", "a"), node("Pad", "a pads", "y") })
write("sizes", { node("Shape", "x", "s"), node("Add", "s i", "t"), node("Tile", "x t", "y") })
local branch =
  { node = { node("Einsum", "x w", "z", { equation = "abcd,bdef" }) }, output = { { name = "z" } } }
write("branch", { node("If", "i", "y", { then_branch = { g = branch } }) })
