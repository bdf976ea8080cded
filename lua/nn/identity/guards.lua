---Layers that pass a value on if it is what the rest of a model relies on.
local check = require("nn.check")
local classes = require("torch.tensor.classes")
local common = require("nn.reshaping.common")
local describe = require("nn.describe")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

local Module = torch.getmetatable("nn.Module")

---Outputs its input, and fails unless that has the given sizes. A string stands for any size, the
---same wherever that string appears.
---Shapes: `shape` -> the same
---@class nn.CheckShape: nn.Module
local CheckShape = common.define("nn.CheckShape", {})
CheckShape.__arguments = { kinds = { shape = "any" } }

---@param shape table a list of sizes, or such lists by name for a table of tensors
function CheckShape:__init(shape)
  Module.__init(self)
  self.shape = check.that(self, type(shape) == "table" and next(shape), "a shape", shape)
end

---@param self nn.CheckShape
---@param input any
---@param shape (integer|string)[]
---@param name string
---@param named table<string, integer> the sizes that the strings have stood for so far
local function check_sizes(self, input, shape, name, named)
  local fits, texts = torch.isTensor(input) and input:dim() == #shape, {}
  for dim, size in ipairs(shape) do
    texts[dim] = named[size] and ("%s=%d"):format(size, named[size]) or size
    if fits and type(size) == "string" then named[size] = named[size] or input:size(dim) end
    fits = fits and input:size(dim) == (named[size] or size)
  end
  if fits then return end
  local expected = table.concat(texts, " x ")
  check.fail(self, "expected %s as %s, got %s", expected, name, describe.value(input))
end

---@param input nn.Value
---@return nn.Value
function CheckShape:updateOutput(input)
  local named = {}
  if self.shape[1] then
    check_sizes(self, input, self.shape, "the input", named)
  else
    local names = tree.keys(self.shape)
    check.that(self, tree.is_branch(input), "a table of " .. table.concat(names, ", "), input)
    for _, name in ipairs(names) do
      check_sizes(self, input[name], self.shape[name], name, named)
    end
  end
  self.output = input
  return input
end

---@param _ nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function CheckShape:updateGradInput(_, gradOutput)
  self.gradInput = gradOutput
  return gradOutput
end

---@type onnx.Converter
function CheckShape.__onnx(_, call)
  return call.x
end

---Converts whole numbers of any tensor type to the module's own. It fails on a finite one that is
---out of bounds, or so large that the type may have rounded it. The gradient is zero.
---Shapes: `*` -> the same
---@class nn.Integers: nn.Module
local Integers = common.define("nn.Integers", {})
Integers.updateGradInput = common.no_gradient

---@param lower? number the least that is allowed
---@param upper? number the greatest
function Integers:__init(lower, upper)
  Module.__init(self)
  self.least, self.most = lower or -math.huge, upper or math.huge
end

---@param input torch.Tensor
---@return torch.Tensor
function Integers:updateOutput(input)
  local is_double = classes.type_of(self.output).dtype.name == "Double"
  local exact = 2 ^ (is_double and 53 or 24) - 1
  local finite = check.tensor(self, input)
  if input:sum() * 0 ~= 0 then finite = input:clone():maskedFill((input * 0):ne(0), 0) end
  local is_whole = not classes.type_of(input).dtype.is_floating
    or not torch.frac(finite):ne(0):any()
  check.that(self, is_whole, "whole numbers", input)
  for _, number in ipairs({ finite:min(), finite:max() }) do
    if number < self.least or number > self.most then
      check.fail(self, "%.17g is not from %.17g to %.17g", number, self.least, self.most)
    elseif math.abs(number) > exact then
      local advice = is_double and "" or ": convert the model with double()"
      check.fail(self, "%.17g is too large for a %s%s", number, torch.type(self.output), advice)
    end
  end
  self.output = values.apart(self.output, input):resize(input:size()):copy(input)
  return self.output
end

---@param input torch.Tensor
---@return integer[]
function Integers.__output_sizes(_, input)
  return input:size():totable()
end

---@type onnx.Converter
function Integers.__onnx(_, call)
  return call.graph:cast(call.x, "FLOAT") -- so that the file's input is integers
end
