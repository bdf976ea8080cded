---th -m onnx MODEL.t7 MODEL.onnx SHAPE...
require("nngraph")
local onnx = require("onnx")
local torch = require("torch")

local USAGE = [[
usage: th -m onnx MODEL.t7 MODEL.onnx SHAPE...
Converts a saved model. Give a shape such as Nx3x224x224 for each input; a capital is a free size.
]]

---@param word string
---@return (integer|string)[]
local function parse_shape(word)
  local shape = {}
  for size in (word .. "x"):gmatch("(.-)x") do
    shape[#shape + 1] = size:match("^%u%w*$")
      or tonumber(size:match("^[1-9]%d*$"))
      or error(("%q is not a shape such as Nx3x224x224"):format(word), 0)
  end
  return shape
end

---@param words string[]
local function convert(words)
  local shapes = {}
  for i = 3, #words do
    shapes[i - 2] = parse_shape(words[i])
  end
  onnx.export(torch.load(words[1]), #shapes == 1 and shapes[1] or shapes, words[2])
end

---@param words string[]
---@return integer status
return function(words)
  if #words < 3 then
    io.stderr:write(USAGE)
    return 2
  end
  local ok, message = pcall(convert, words)
  if not ok then
    io.stderr:write("onnx: ", (tostring(message):gsub("\nstack traceback:.*", "")), "\n")
  end
  return ok and 0 or 1
end
