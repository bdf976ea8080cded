---Decides which initialisers are learned. A file does not say, and exporters store masks and
---scales among the weights.
local Builder = require("onnx.import.Builder")
local refuse = require("onnx.import.refuse")
local tensors = require("onnx.import.tensors")

local weights = {}

---Whether a float initialiser looks like a parameter. One that is the weight of a layer is learned
---even if it does not.
---@param name string
---@param value onnx.Value
---@return boolean
local function looks_learned(name, value)
  local elements = value.tensor:view(-1)
  local count = elements:nElement()
  -- A single number is a parameter if it is named like one of PyTorch's, as "blocks.0.gain" is.
  if count == 1 then return name:find("^[%w_.]+%.%a[%w_]*$") ~= nil end
  local a, b, c = elements[1], elements[2], elements[-1]
  if a ~= b and b ~= c and a ~= c and a == a then return true end
  local least, most = elements:min(), elements:max()
  if least == most then return math.abs(least) < math.huge end
  -- A mask has two values, one of which is 0.
  return not (least == 0 or most == 0) or elements:gt(least):cmul(elements:lt(most)):any()
end

---@param import onnx.Import
---@param message table a TensorProto, whose bytes are released
---@return onnx.Value
function weights.read(import, message)
  local name, before = message.name, import.source.bytes
  local ok, elements, shape, type = pcall(tensors.read, message, import.source)
  if not ok then refuse("in initialiser %q: %s", name, elements) end
  import.builder:spend("elements", -weights.ELEMENTS_PER_BYTE * (import.source.bytes - before))
  message.raw_data = nil
  local value, choice = Builder.constant(elements, shape, type), import.learns[name]
  if not type.is_float or value.symbols or choice == false then return value end
  -- Exporters store equal tensors once. Those that were never trained are equal by chance.
  value.initializer = { name = name, is_blank = value.fill ~= nil }
  value.is_learned = choice or looks_learned(name, value)
  value.fill = not value.is_learned and value.fill or nil
  return value
end

---How many elements an import may copy or compute for each byte that it reads.
weights.ELEMENTS_PER_BYTE = 8

---A separate parameter with an initialiser's values.
---@param builder onnx.Builder
---@param value onnx.Value
---@param name string
---@return onnx.Value
function weights.copy(builder, value, name)
  builder:spend("elements", value.tensor:nElement())
  local copy = Builder.constant(value.tensor:clone(), value.shape, value.type)
  copy.initializer = { name = name, is_blank = value.initializer.is_blank }
  copy.is_learned, copy.fill = value.is_learned, value.fill
  return copy
end

return weights
