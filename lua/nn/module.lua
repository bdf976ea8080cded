local define = require("nn.define")
local native = require("nn.native")
local overrides = require("nn.overrides")
local parameters = require("nn.parameters")
local passes = require("nn.passes")
local rates = require("nn.rates")
local stored = require("nn.stored")
local substitute = require("nn.substitute")
local torch = require("torch")
local traits = require("nn.traits")
local utils = require("nn.utils")

---The base of all layers and containers. A subclass defines `updateOutput`, `updateGradInput` and,
---if it has parameters, `accGradParameters`.
---Shapes: those that a subclass defines
---@class nn.Module
---@field [any] any
local Module = define("nn.Module")
Module.__results = traits.results()
Module.__construct = require("nn.arguments").construct

function Module:__init()
  self.gradInput = torch.Tensor()
  self.output = torch.Tensor()
  self._type = self.output:type()
end

-- The passes

---Computes `self.output` and returns it.
---@param _input nn.Value
---@return nn.Value
function Module:updateOutput(_input)
  return self.output
end

---Computes `self.gradInput` and returns it.
---@param _input nn.Value
---@param _gradOutput nn.Value
---@return nn.Value
function Module:updateGradInput(_input, _gradOutput)
  return self.gradInput
end

---Adds `scale` times the gradients of the parameters to what the module holds.
---@param _input nn.Value
---@param _gradOutput nn.Value
---@param _scale? number
function Module:accGradParameters(_input, _gradOutput, _scale) end
local accumulates_nothing = Module.accGradParameters

---The output for `input`. The next call overwrites it.
---@param input nn.Value
---@return nn.Value
function Module:forward(input)
  return passes.forward(self, self.updateOutput, input)
end

---Accumulates the parameters' gradients, and returns the gradient of `input`. If the last forward
---had another input, it is run again.
---@param input nn.Value
---@param gradOutput nn.Value
---@param scale? number
---@return nn.Value
function Module:backward(input, gradOutput, scale)
  passes.prepare_backward(self, input)
  if
    self.accGradParameters == accumulates_nothing and overrides.is_built_in(self.updateGradInput)
  then
    return self:updateGradInput(input, gradOutput) -- A tail call is quicker.
  end
  self:updateGradInput(input, gradOutput)
  self:accGradParameters(input, gradOutput, scale or 1)
  return self.gradInput
end

---Like `backward`, but steps the parameters at once instead of storing their gradients.
---@param input nn.Value
---@param gradOutput nn.Value
---@param lr number
---@return nn.Value
function Module:backwardUpdate(input, gradOutput, lr)
  passes.prepare_backward(self, input)
  self:updateGradInput(input, gradOutput)
  self:accUpdateGradParameters(input, gradOutput, lr)
  return self.gradInput
end

---Whether a second forward pass on one input gives the same results, and changes no state but
---running statistics. A container answers for itself alone.
---@return boolean
function Module:__is_repeatable()
  return true
end

---Runs forward, and backward too if there is a gradient.
---@param input nn.Value
---@param gradOutput? nn.Value
---@return nn.Value output
---@return nn.Value gradInput
function Module:__call__(input, gradOutput)
  self:forward(input)
  if not gradOutput then return self.output end
  self:backward(input, gradOutput)
  return self.output, self.gradInput
end

-- Parameters

---The list of parameters and the list of their gradients; nothing if there are none.
---@return torch.Tensor[]? weights
---@return torch.Tensor[]? gradients
function Module:parameters()
  if self.weight and self.bias then
    return { self.weight, self.bias }, { self.gradWeight, self.gradBias }
  end
  if self.weight then return { self.weight }, { self.gradWeight } end
  if self.bias then return { self.bias }, { self.gradBias } end
end

---Moves the tensors of a list into one vector, of which they become views.
Module.flatten = parameters.flatten

---All parameters as one vector and all gradients as another, of which the modules' own become
---views. Shared ones count once, and those that `freeze` has frozen are left out. A second call
---returns the same memory.
---@return torch.Tensor weights
---@return torch.Tensor gradients
function Module:getParameters()
  local flat_weights, flat_gradients = parameters.flatten_both(rates.unfrozen_parameters(self))
  rates.record(self, flat_weights)
  return flat_weights, flat_gradients
end

function Module:zeroGradParameters()
  local _, gradients = self:parameters()
  if not gradients then return end
  for _, gradient in pairs(gradients) do
    gradient:zero()
  end
end

---One step of gradient descent.
---@param learningRate number
function Module:updateParameters(learningRate)
  local weights, gradients = self:parameters()
  for i, gradient in pairs(gradients or {}) do
    parameters.step(assert(weights)[i], gradient, learningRate)
  end
end

---Steps the parameters along the gradient for this input.
---@param input nn.Value
---@param gradOutput nn.Value
---@param lr number
function Module:accUpdateGradParameters(input, gradOutput, lr)
  if self.shared then return self:sharedAccUpdateGradParameters(input, gradOutput, lr) end
  return self:defaultAccUpdateGradParameters(input, gradOutput, lr)
end

---Does so by accumulating straight into `weight` and `bias`.
---@param input nn.Value
---@param gradOutput nn.Value
---@param lr number
function Module:defaultAccUpdateGradParameters(input, gradOutput, lr)
  local in_place = { gradWeight = self.weight, gradBias = self.bias }
  substitute(self, in_place, self.accGradParameters, input, gradOutput, -lr)
end

---Does so by way of the gradients, which it overwrites.
---@param input nn.Value
---@param gradOutput nn.Value
---@param lr number
function Module:sharedAccUpdateGradParameters(input, gradOutput, lr)
  if not self:parameters() then return end
  self:zeroGradParameters()
  self:accGradParameters(input, gradOutput, 1)
  self:updateParameters(lr)
end

---Draws the parameters afresh.
---@param _stdv? number
function Module:reset(_stdv) end

---Makes the named tensors views of those of `other`.
---@param other nn.Module
---@param ... string
---@return nn.Module self
function Module:share(other, ...)
  for _, field in ipairs({ ... }) do
    if self[field] ~= nil then
      self[field]:set(other[field])
      -- An empty gradient has no memory to share yet, so the tensor itself is shared.
      local is_gradient = field == "gradWeight" or field == "gradBias"
      if is_gradient and other[field]:dim() == 0 then self[field] = other[field] end
      self.shared, other.shared = true, true
      parameters.follow_flattening(self)
      parameters.follow_flattening(other)
    end
  end
  return self
end

-- Modes, types and copies

function Module:training()
  self.train = true
end

function Module:evaluate()
  self.train = false
end

---Converts every tensor, keeping shared memory shared. With no type, returns the present one.
---@param type? string such as "torch.FloatTensor"
---@param tensorCache? table the same one keeps memory shared across several modules
---@return any
function Module:type(type, tensorCache)
  if not type then return self._type end
  if not torch.getconstructortable(type) then
    error(("%s: there is no tensor type %s"):format(torch.type(self), tostring(type)), 2)
  end
  local cache = tensorCache or {}
  for key, field in pairs(self) do
    self[key] = utils.recursiveType(field, type, cache)
  end
  self._type = type
  rates.note_move()
  return self
end

for method, name in pairs({ float = "Float", double = "Double", cuda = "Cuda" }) do
  Module[method] = function(self, ...)
    return self:type("torch." .. name .. "Tensor", ...)
  end
end

---A deep copy, which shares the named tensors with the original.
---@param ... string
---@return nn.Module
function Module:clone(...)
  local file = torch.MemoryFile("rw"):binary()
  file:writeObject(self)
  file:seek(1)
  local copy = file:readObject()
  file:close()
  if select("#", ...) > 0 then copy:share(self, ...) end
  return copy
end

---Drops the results and buffers of the last pass, as one does before saving.
---@return nn.Module self
function Module:clearState()
  passes.clear(self)
  return utils.clear(self, "output", "gradInput")
end

---@param file any
function Module:write(file)
  file:writeObject(stored.fields(self))
end

---@param result any a tensor, or a list of them
local function mark_as_views(result)
  for _, item in next, type(result) == "table" and result or { result } do
    if torch.isTensor(item) then native.mark_as_view(item) end
  end
end

---@param file any
function Module:read(file)
  local fields = file:readObject()
  if type(fields) ~= "table" then
    error(
      ("%s: the file holds a %s in place of its fields"):format(torch.type(self), type(fields)),
      0
    )
  end
  for key, field in pairs(fields) do
    self[key] = field
  end
  -- A file does not say which results are views.
  if self.__makes_views or self.inplace then
    mark_as_views(self.output)
    mark_as_views(self.gradInput)
  end
  if fields.shared then parameters.follow_flattening(self) end
  if fields._frozen then rates.set_frozen(self, fields._frozen) end
end

-- Walking the tree

---Calls `callback` on this module, then on those inside it, depth first.
---@param callback fun(module: nn.Module)
function Module:apply(callback)
  callback(self)
  for _, module in ipairs(self.modules or {}) do
    module:apply(callback)
  end
end

---Replaces this module and each inside it with what `callback` returns for it.
---@param callback fun(module: nn.Module): nn.Module
---@return nn.Module
function Module:replace(callback)
  local replacement = callback(self)
  for i, module in ipairs(self.modules or {}) do
    self.modules[i] = module:replace(callback)
    if not rawequal(self.modules[i], module) then passes.note_edit(self) end
  end
  return replacement
end

---@param list table
---@param items table
local function append(list, items)
  table.move(items, 1, #items, #list + 1, list)
end

---The modules of exactly this class, and the container of each.
---@param typename string
---@param container? nn.Module that holds this module
---@return nn.Module[] modules
---@return nn.Module[] containers
function Module:findModules(typename, container)
  local found, containers = {}, {}
  if torch.typename(self) == typename then
    found[1], containers[1] = self, container or self
  end
  for _, module in ipairs(self.modules or {}) do
    local inner, inner_containers = module:findModules(typename, self)
    append(found, inner)
    append(containers, inner_containers)
  end
  return found, containers
end

---This module and all inside it, depth first.
---@return nn.Module[]
function Module:listModules()
  local list = { self }
  for _, module in ipairs(self.modules or {}) do
    append(list, module:listModules())
  end
  return list
end
