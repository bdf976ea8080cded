---th -m onnx: summarises, draws and converts models.
local nn = require("nn")
local onnx = require("onnx")
local torch = require("torch")
require("nngraph")

local USAGE = [[
usage: th -m onnx MODEL.onnx [SHAPE...]            lists its inputs, outputs and layers
       th -m onnx MODEL.onnx OUT.svg [SHAPE...]    draws it; also .png, .pdf, .html or .dot
       th -m onnx MODEL.onnx OUT.t7                saves it as an nn.DAG
       th -m onnx MODEL.onnx OUT.safetensors       saves its weights
       th -m onnx MODEL.t7 OUT.onnx SHAPE...       exports a saved model
Give a shape such as 8x3x224x224 for each input. In an export, a capital such as N is a free size.
]]

local PICTURES = require("rekindle.options").names("dot eps gif html jpg pdf png ps svg webp")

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
---@param first integer
---@return (integer|string)[][]
local function parse_shapes(words, first)
  local shapes = {}
  for i = first, #words do
    table.insert(shapes, parse_shape(words[i]))
  end
  return shapes
end

---The shape of an imported model's input: the one given, or else the file's if no size is free.
---@param inputs onnx.Port[]
---@param given (integer|string)[][]
---@return nn.Shape?
local function input_shape(inputs, given)
  if given[1] and #given ~= #inputs then
    error(("the model has %d inputs, but %d shapes were given"):format(#inputs, #given), 0)
  end
  local shapes = {}
  for i, port in ipairs(inputs) do
    shapes[port.name] = given[i] or port.shape[1] and port.shape or { 1 }
    for _, size in ipairs(shapes[port.name]) do
      if type(size) == "string" and given[1] then error("these sizes must be numbers", 0) end
      if type(size) == "string" then return nil end
    end
  end
  return inputs[2] and shapes or select(2, next(shapes))
end

---Prints a line that holds names from a file, which must not control the terminal.
---@param format string
---@param ... any
local function say(format, ...)
  print((format:format(...):gsub("%c", "?")))
end

---@param model nn.DAG
---@param description onnx.Description
---@param shape? nn.Shape
local function summarise(model, description, shape)
  say("opset   %d", description.opset)
  for _, kind in ipairs({ "input", "output" }) do
    for _, port in ipairs(kind == "input" and description.inputs or description.outputs) do
      local sizes = port.shape[1] and table.concat(port.shape, " x ") or "scalar"
      say("%-7s %s: %s, %s", kind, port.name, port.type, sizes)
    end
  end
  print()
  if shape then
    nn.summary(model, shape)
    return
  end
  local counts = {}
  for _, module in ipairs(model.modules) do
    counts[torch.type(module)] = (counts[torch.type(module)] or 0) + 1
  end
  for _, class in ipairs(require("torch.support.sorted_keys")(counts)) do
    say("%7d %s", counts[class], class)
  end
  local parameters = require("nn.report").count(model:getParameters():nElement())
  say("%s parameters. Give a shape for each input to see each layer's output.", parameters)
end

---@param words string[]
local function run(words)
  local extension = (words[2] or ""):lower():match("%.(%w+)$")
  if extension == "onnx" and not words[1]:lower():find("%.onnx$") then
    local shapes = parse_shapes(words, 3)
    if not shapes[1] then error("an export needs a shape for each input", 0) end
    return onnx.export(torch.load(words[1]), shapes[2] and shapes or shapes[1], words[2])
  end
  local saves = extension == "t7" or extension == "safetensors"
  if extension and not (saves or PICTURES[extension]) then
    error(("%q is no picture, .t7 or .safetensors file"):format(words[2]), 0)
  elseif saves and words[3] then
    error("a conversion takes no shapes", 0)
  end
  local shapes = parse_shapes(words, extension and 3 or 2)
  local model, description = onnx.load(words[1])
  local shape = input_shape(description.inputs, shapes)
  if extension == "t7" then
    torch.save(words[2], model)
  elseif saves then
    require("safetensors").save(words[2], model:stateDict())
  elseif extension then
    model:saveDot(words[2], { shape = shape })
  else
    summarise(model, description, shape)
  end
end

---@param words string[]
---@return integer status
return function(words)
  if not words[1] or words[1]:find("^%-") then
    io.stderr:write(USAGE)
    return 2
  end
  local ok, message = pcall(run, words)
  if not ok then
    io.stderr:write(
      "onnx: ",
      (tostring(message):gsub("\nstack traceback:.*", ""):gsub("[^%C\n]", "?")),
      "\n"
    )
  end
  return ok and 0 or 1
end
