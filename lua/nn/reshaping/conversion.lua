---Layers that change the type or the layout of their input.
local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")
local values = require("nn.values")

---Copies its input into another tensor type, and the gradient back.
---Shapes: `*` -> the same
---@class nn.Copy: nn.Module
local Copy, Module = define("nn.Copy", "nn.Module")

---@param module nn.Module
---@param name? string
---@return torch.Tensor
local function empty_of_type(module, name)
  local class = torch.getconstructortable(name or torch.getdefaulttensortype())
  check.that(module, class, "a tensor type", name)
  return assert(class).new()
end

---@param intype? string the default tensor type by default
---@param outtype? string likewise
---@param forceCopy? boolean whether to copy between equal types too
---@param dontCast? boolean whether `type` leaves the two types as they are
function Copy:__init(intype, outtype, forceCopy, dontCast)
  Module.__init(self)
  self.gradInput, self.output = empty_of_type(self, intype), empty_of_type(self, outtype)
  self.dontCast = dontCast
  self.passes = not forceCopy and torch.type(self.gradInput) == torch.type(self.output) or nil
end

---@param self nn.Copy
---@param buffer torch.Tensor
---@param value torch.Tensor
---@return torch.Tensor
local function transfer(self, buffer, value)
  if not self.passes then return buffer:resize(value:size()):copy(value) end
  return torch.type(buffer) == torch.type(value) and buffer:set(value) or value.new():set(value)
end

---@param input torch.Tensor
---@return torch.Tensor
function Copy:updateOutput(input)
  self.output = transfer(self, self.output, check.tensor(self, input))
  return self.output
end

---@param _ torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function Copy:updateGradInput(_, gradOutput)
  self.gradInput = transfer(self, self.gradInput, check.tensor(self, gradOutput, "gradOutput"))
  return self.gradInput
end

---@param type? string
---@param tensorCache? table
---@return any
function Copy:type(type, tensorCache)
  if type and self.dontCast then return self end
  return Module.type(self, type, tensorCache)
end

---@type onnx.Converter
function Copy.__onnx(_, call)
  if call.output:type() ~= call.input:type() then error("it converts to integers", 0) end
  return call.x
end

---Converts its input to the module's own type, and between layouts that name each dimension by a
---letter: "bchw" to "bhwc" reorders, and to "bf" flattens each sample. The batch, "b", may be left
---out of either layout, and out of the input.
---Shapes: `inputShape` -> `outputShape`
---@class nn.Convert: nn.Container
local Convert, Container = define("nn.Convert", "nn.Container")

---@param layout string
---@return string
local function with_batch(layout)
  return layout:find("b") and layout or "b" .. layout
end

---@param inputShape? string
---@param outputShape? string
function Convert:__init(inputShape, outputShape)
  Container.__init(self)
  self.inputShape = with_batch(inputShape or "b*")
  self.outputShape = with_batch(outputShape or self.inputShape)
  if (self.inputShape == "b*") ~= (self.outputShape == "b*") then
    check.fail(self, "give both layouts or neither")
  end
end

---A view of `tensor` with its dimensions in the order of the output, and the output's sizes.
---@param self nn.Convert
---@param tensor torch.Tensor shaped like the input
---@return torch.Tensor
---@return integer[] sizes
---@return integer[] order
local function arranged(self, tensor)
  local from, to = self.inputShape, self.outputShape
  if from == "b*" then return tensor, tensor:size():totable(), {} end
  if tensor:dim() == #from - 1 then
    from, to = from:gsub("b", ""), to:gsub("b", "")
  end
  check.that(self, tensor:dim() == #from, "an input laid out as " .. self.inputShape, tensor)

  local reorders = #to == #from and not to:find("[^" .. from:gsub("%p", "%%%0") .. "]")
  local letters, order = reorders and to or (from:match("b") or "") .. from:gsub("b", ""), {}
  for i = 1, #letters do
    order[i] = from:find(letters:sub(i, i), 1, true)
  end
  local view = tensor:permute(unpack(order))
  if reorders then return view, view:size():totable(), order end

  local batch = from:find("b") and view:size(1)
  local features = view:nElement() / (batch or 1)
  if self.outputShape == "b" and features == 1 then return view, { batch or 1 }, order end
  if self.outputShape ~= "bf" and self.outputShape ~= "bt" then
    check.fail(self, "cannot convert the layout %s to %s", self.inputShape, self.outputShape)
  end
  return view, batch and { batch, features } or { features }, order
end

---@param input torch.Tensor
---@return torch.Tensor
function Convert:updateOutput(input)
  local view, sizes = arranged(self, check.tensor(self, input))
  self.output = values.apart(self.output, input)
  self.output = values.copy(self.output, view, torch.type(self.output)):resize(unpack(sizes))
  return self.output
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function Convert:updateGradInput(input, gradOutput)
  self.gradInput = values.zeros(values.apart(self.gradInput, gradOutput), input)
  local view, sizes = arranged(self, self.gradInput)
  view:copy(check.gradient(self, gradOutput, sizes))
  return self.gradInput
end

---@type onnx.Converter
function Convert:__onnx(call)
  return call.reshape(call.graph:permute(call.x, select(3, arranged(self, call.input))))
end
