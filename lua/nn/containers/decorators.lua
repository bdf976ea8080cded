---Containers of one module that change how it is called.
local check = require("nn.check")
local define = require("nn.define")
local lower_wrapper = require("nn.lowering.Graph").lower_wrapper
local parameters = require("nn.parameters")
local passes = require("nn.passes")
local tensor_classes = require("torch.tensor.classes")
local torch = require("torch")
local values = require("nn.values")

---The base of containers that wrap one module. By itself it changes nothing.
---@class nn.Decorator: nn.Container
local Decorator, Container = define("nn.Decorator", "nn.Container")

---@param module nn.Module
function Decorator:__init(module)
  Container.__init(self)
  self.modules[1] = check.module(self, module)
end

---@param input nn.Value
---@return nn.Value
function Decorator:updateOutput(input)
  self.output = self:rethrowErrors(passes.claim(self, self.modules)[1], 1, "updateOutput", input)
  return self.output
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function Decorator:updateGradInput(input, gradOutput)
  self.gradInput =
    self:rethrowErrors(passes.claimed(self)[1], 1, "updateGradInput", input, gradOutput)
  return self.gradInput
end

---Gives a class the methods that reach the parameters.
---@param class table
---@param adapt fun(self: any, input: any, gradOutput: any): any, any what the module receives
local function define_accumulation(class, adapt)
  for _, method in ipairs(parameters.ACCUMULATORS) do
    class[method] = function(self, input, gradOutput, factor)
      input, gradOutput = adapt(self, input, gradOutput)
      self:rethrowErrors(passes.claimed(self)[1], 1, method, input, gradOutput, factor or 1)
    end
  end
end

define_accumulation(Decorator, function(_, input, gradOutput)
  return input, gradOutput
end)

---@param ... any the input, gradOutput and scale
function Decorator:__backward_parameters(...)
  self:rethrowErrors(passes.claimed(self)[1], 1, "backwardParameters", ...)
end

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue
function Decorator:lower(graph, input)
  return graph:call(self.modules[1], input)
end

---@return string
function Decorator:__tostring__()
  return ("%s @ %s"):format(torch.type(self), tostring(self.modules[1]))
end

---Makes another class pass its calls on to `modules[1]`, as a Decorator does.
---@param class table
function Decorator.decorate(class)
  for _, methods in ipairs({ { "updateOutput", "updateGradInput" }, parameters.ACCUMULATORS }) do
    for _, method in ipairs(methods) do
      class[method] = Decorator[method]
    end
  end
  class.rethrowErrors = class.rethrowErrors or Decorator.rethrowErrors
  class.lower, class.__tostring__ = Decorator.lower, Decorator.__tostring__
end

---Lets a module take an input with extra leading dimensions, by folding them into its first.
---Shapes: `* x (sample)` -> `* x (the module's output for a sample)`
---@class nn.Bottle: nn.Decorator
local Bottle = define("nn.Bottle", "nn.Decorator")
Bottle.__torch7_fields = {
  inShape = function(self)
    return torch.DoubleTensor(self.nInputDim):zero()
  end,
  outShape = function(self)
    return torch.DoubleTensor(self.nOutputDim):zero()
  end,
}

---@param module nn.Module
---@param nInputDim? integer the dimensions of the module's input; 2 by default
---@param nOutputDim? integer those of its output; by default as many
function Bottle:__init(module, nInputDim, nOutputDim)
  Decorator.__init(self, module)
  self.nInputDim = nInputDim or 2
  self.nOutputDim = nOutputDim or self.nInputDim
  local fewest = math.min(self.nInputDim, self.nOutputDim)
  check.that(self, fewest >= 1, "at least 1 dimension", fewest)
  self.dimDelta = self.nInputDim - self.nOutputDim
end

---Folds the leading dimensions of a tensor into one, so that `dims` remain.
---@param tensor torch.Tensor
---@param dims integer
---@return torch.Tensor
local function folded(tensor, dims)
  return tensor:contiguous():view(-1, unpack(tensor:size():totable(), tensor:dim() - dims + 2))
end

---@param self nn.Bottle
---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor input
---@return torch.Tensor gradOutput
local function fold_both(self, input, gradOutput)
  if check.tensor(self, input):dim() <= self.nInputDim then return input, gradOutput end
  gradOutput = check.gradient(self, gradOutput, self.output:size():totable())
  return folded(input, self.nInputDim), folded(gradOutput, self.nOutputDim)
end

---@param input torch.Tensor
---@return torch.Tensor
function Bottle:updateOutput(input)
  local extra = check.tensor(self, input):dim() - self.nInputDim
  if extra <= 0 then return Decorator.updateOutput(self, input) end
  local output = Decorator.updateOutput(self, folded(input, self.nInputDim))
  if check.tensor(self, output, "the module's output"):dim() ~= self.nOutputDim then
    check.that(self, false, ("an output of %d dimensions"):format(self.nOutputDim), output)
  end
  local sizes = { unpack(input:size():totable(), 1, extra + 1) }
  table.move(output:size():totable(), 2, self.nOutputDim, extra + 2, sizes)
  self.output = output:contiguous():view(unpack(sizes))
  return self.output
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor?
function Bottle:updateGradInput(input, gradOutput)
  local gradient = Decorator.updateGradInput(self, fold_both(self, input, gradOutput))
  self.gradInput = gradient and gradient:contiguous():view(input:size())
  return self.gradInput
end

define_accumulation(Bottle, fold_both)

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function Bottle:lower(graph, input)
  if not graph:is_tensor(input) then return nil end
  local tensor = graph:data(input)
  if tensor and tensor:dim() <= self.nInputDim then return graph:call(self.modules[1], input) end
  local function regroup(layer, operand)
    local settings = { nInputDim = self.nInputDim, nOutputDim = self.nOutputDim }
    return graph:layer(layer, settings, operand, { is_view = true })
  end
  return regroup("Unbottle", { graph:call(self.modules[1], regroup("Bottle", input)), input })
end

---Keeps a module in its own tensor type when the model around it is converted.
---@class nn.DontCast: nn.Decorator
local DontCast = define("nn.DontCast", "nn.Decorator")

---@param module nn.Module
---@param castin? boolean whether the input is converted to the module's type
---@param castout? boolean whether the output is converted back; by default like `castin`
---@param moduleType? string by default that of the module
function DontCast:__init(module, castin, castout, moduleType)
  Decorator.__init(self, module)
  self.castin = castin
  self.castout = castout == nil and castin or castout
  self.moduleType = moduleType or module:type()
end

---The operands of a backward method, in the module's type. A layer that works in place leaves its
---results in these copies, so the input is that of forward, and each method has its own gradOutput.
---@param self nn.DontCast
---@param input nn.Value
---@param gradOutput nn.Value
---@param field? string where the copy of gradOutput is kept
---@return nn.Value input
---@return nn.Value gradOutput
local function cast_inward(self, input, gradOutput, field)
  field = field or "_accGradOutput"
  if self.castin then self._input = self._input or values.copy(nil, input, self.moduleType) end
  if self.castout then self[field] = values.copy(self[field], gradOutput, self.moduleType) end
  return self.castin and self._input or input, self.castout and self[field] or gradOutput
end

---@param input nn.Value
---@return nn.Value
function DontCast:updateOutput(input)
  local buffer = self.output
  if self.castin then self._input = values.copy(self._input, input, self.moduleType) end
  local output = Decorator.updateOutput(self, self.castin and self._input or input)
  if self.castout then self.output = values.copy(buffer, output, self._type) end
  return self.output
end

---@type onnx.Converter
function DontCast:__onnx(call)
  if
    self.castin
    and not tensor_classes.type_of(torch.getmetatable(self.moduleType).new()).dtype.is_floating
  then
    error("it converts to integers", 0)
  end
  return (call.inner(call.x))
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function DontCast:updateGradInput(input, gradOutput)
  local buffer = self.gradInput
  local gradient =
    Decorator.updateGradInput(self, cast_inward(self, input, gradOutput, "_gradOutput"))
  if self.castin then self.gradInput = values.copy(buffer, gradient, self._type) end
  return self.gradInput
end

define_accumulation(DontCast, cast_inward)

---@param type? string
---@return any
function DontCast:type(type)
  if not type then return self._type end
  if self.castout then self.output = values.copy(nil, self.output, type) end
  if self.castin then self.gradInput = values.copy(nil, self.gradInput, type) end
  self._type = type
  return self
end

---@return nn.Container self
function DontCast:clearState()
  self._input, self._gradOutput, self._accGradOutput = nil, nil, nil
  return Decorator.clearState(self)
end

---Raises an error as soon as a NaN goes into or comes out of a module.
---@class nn.NaN: nn.Decorator
local NaN = define("nn.NaN", "nn.Decorator")

NaN.lower = lower_wrapper

local last_id = 0

---@return integer
function NaN.newId()
  last_id = last_id + 1
  return last_id
end

---@param module nn.Module
---@param id? any shown in the error; by default the next of 1, 2, 3...
function NaN:__init(module, id)
  Decorator.__init(self, module)
  self.id = id or NaN.newId()
end

---@param value nn.Value
---@return boolean
function NaN:recursiveIsNaN(value)
  return values.any(value, function(tensor)
    return tensor:dim() > 0 and tensor:ne(tensor):sum() > 0
  end)
end

---@param self nn.NaN
---@param name string
---@param value nn.Value
local function refuse_nan(self, name, value)
  if self:recursiveIsNaN(value) then
    error(("NaN found in %s of module %s"):format(name, tostring(self)), 0)
  end
end

---@param input nn.Value
---@return nn.Value
function NaN:updateOutput(input)
  refuse_nan(self, "the input", input)
  if self:recursiveIsNaN(Decorator.updateOutput(self, input)) then
    refuse_nan(self, "the parameters", (self:parameters()))
    refuse_nan(self, "the output", self.output)
  end
  return self.output
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function NaN:updateGradInput(input, gradOutput)
  refuse_nan(self, "gradOutput", gradOutput)
  refuse_nan(self, "gradInput", Decorator.updateGradInput(self, input, gradOutput))
  return self.gradInput
end

---@param input nn.Value
---@param gradOutput nn.Value
---@param scale? number
function NaN:accGradParameters(input, gradOutput, scale)
  Decorator.accGradParameters(self, input, gradOutput, scale)
  refuse_nan(self, "the parameters' gradients", select(2, self:parameters()))
end

---@return string
function NaN:__tostring__()
  return ("%s(%s) @ %s"):format(torch.type(self), self.id, tostring(self.modules[1]))
end

---Prints how long a module's forward and backward passes take.
---@class nn.Profile: nn.Decorator
local Profile = define("nn.Profile", "nn.Decorator")

Profile.lower = lower_wrapper

---@param module nn.Module
---@param print_interval? integer passes between reports; 100 by default
---@param name? string by default the module's class
function Profile:__init(module, print_interval, name)
  Decorator.__init(self, module)
  self.print_interval = print_interval or 100
  self.name = name or torch.type(module)
  self.module = module
  self.numFwds, self.numBwds = 0, 0
  self.summedFwdTime, self.summedBwdTime = 0, 0
end

---Runs a method of Decorator, and adds the time that it takes to a field.
---@param self nn.Profile
---@param total string
---@param method string
---@param ... any
local function timed(self, total, method, ...)
  local timer = torch.Timer()
  Decorator[method](self, ...)
  if package.loaded.cutorch then package.loaded.cutorch.synchronize() end
  self[total] = self[total] + timer:time().real
end

---@param self nn.Profile
---@param count string
---@param total string
---@param direction string
local function count_pass(self, count, total, direction)
  self[count] = self[count] + 1
  if self[count] < self.print_interval then return end
  print(
    ("%s took %.3f seconds for %d %s passes"):format(self.name, self[total], self[count], direction)
  )
  self[count], self[total] = 0, 0
end

---@param input nn.Value
---@return nn.Value
function Profile:updateOutput(input)
  timed(self, "summedFwdTime", "updateOutput", input)
  count_pass(self, "numFwds", "summedFwdTime", "forward")
  return self.output
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function Profile:updateGradInput(input, gradOutput)
  timed(self, "summedBwdTime", "updateGradInput", input, gradOutput)
  count_pass(self, "numBwds", "summedBwdTime", "backward")
  return self.gradInput
end

---@param input nn.Value
---@param gradOutput nn.Value
---@param scale? number
function Profile:accGradParameters(input, gradOutput, scale)
  timed(self, "summedBwdTime", "accGradParameters", input, gradOutput, scale)
end
