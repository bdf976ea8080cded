---The Gauss-Newton estimate of the diagonal of the Hessian: a backward pass in which every
---derivative is squared.
local check = require("nn.check")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local substitute = require("nn.substitute")
local torch = require("torch")

local hessian = {}
nn.hessian = hessian

local GRADIENTS, DIAGONALS =
  { "gradWeight", "gradBias" }, { "diagHessianWeight", "diagHessianBias" }

---Gives the module a field named in `diagonals` for each of the `gradients` that it has.
---@param module nn.Module
---@param gradients string[]
---@param diagonals string[]
function hessian.initDiagHessianParameters(module, gradients, diagonals)
  module.diagHessianInput = module.diagHessianInput or module.output.new()
  for i, name in ipairs(gradients) do
    module[diagonals[i]] = module[diagonals[i]] or module[name] and module[name]:clone():zero()
  end
end

---Computes `diagHessianInput` for a module that is linear in its input.
---@param module nn.Module
---@param input torch.Tensor
---@param diagHessianOutput torch.Tensor
---@param weights string[] the fields that multiply the input
---@return torch.Tensor
function hessian.updateDiagHessianInput(module, input, diagHessianOutput, weights)
  local fields = { gradInput = input.new() }
  for _, name in ipairs(weights) do
    fields[name] = torch.cmul(module[name], module[name])
  end
  local result = substitute(module, fields, module.updateGradInput, input, diagHessianOutput)
  module.diagHessianInput = (module.diagHessianInput or input.new()):resizeAs(result):copy(result)
  return module.diagHessianInput
end

---Computes `diagHessianInput` for a module that maps each element by itself.
---@param module nn.Module
---@param input torch.Tensor
---@param diagHessianOutput torch.Tensor
---@return torch.Tensor
function hessian.updateDiagHessianInputPointWise(module, input, diagHessianOutput)
  local ones = diagHessianOutput:clone():fill(1)
  return hessian.updateDiagHessianInput(module, input, ones, {}):pow(2):cmul(diagHessianOutput)
end

---Accumulates the `diagonals` of a module that is linear in its parameters.
---@param module nn.Module
---@param input torch.Tensor
---@param diagHessianOutput torch.Tensor
---@param gradients string[]
---@param diagonals string[]
function hessian.accDiagHessianParameters(module, input, diagHessianOutput, gradients, diagonals)
  hessian.initDiagHessianParameters(module, gradients, diagonals)
  local fields = { output = module.output.new() }
  for i, name in ipairs(gradients) do
    fields[name] = module[diagonals[i]]
  end
  substitute(module, fields, function()
    local squares = torch.cmul(input, input)
    module:updateOutput(squares)
    module:accGradParameters(squares, diagHessianOutput, 1)
  end)
end

local function extend_bases()
  for _, base in ipairs({ nn.Module, nn.Criterion }) do
    base.updateDiagHessianInput = function(self)
      check.fail(self, "updateDiagHessianInput is not defined for this class")
    end
  end
  nn.Module.accDiagHessianParameters = function() end
  nn.Module.initDiagHessianParameters = function() end

  local parameters, flatten = nn.Module.parameters, nn.Module.getParameters
  nn.Module.parameters = function(self)
    local weights, gradients = parameters(self)
    if not weights then return end
    local diagonals = { self.diagHessianWeight }
    table.insert(diagonals, self.diagHessianBias)
    return weights, gradients, diagonals
  end
  nn.Module.getParameters = function(self)
    local weights, gradients = flatten(self)
    local diagonals = select(3, self:parameters())
    return weights, gradients, diagonals and diagonals[1] and nn.Module.flatten(diagonals)
  end
end

local function extend_sequential()
  local Sequential, parameters = nn.Sequential, nn.Sequential.parameters
  Sequential.parameters = function(self)
    local diagonals = {}
    for _, module in ipairs(self.modules) do
      local own = select(3, module:parameters()) or {}
      table.move(own, 1, #own, #diagonals + 1, diagonals)
    end
    local weights, gradients = parameters(self)
    return weights, gradients, diagonals
  end
  Sequential.initDiagHessianParameters = function(self)
    for _, module in ipairs(self.modules) do
      module:initDiagHessianParameters()
    end
  end
  for _, method in ipairs({ "updateDiagHessianInput", "accDiagHessianParameters" }) do
    Sequential[method] = function(self, input, diagonal)
      for i = #self.modules, 1, -1 do
        local module, given = self.modules[i], i > 1 and self.modules[i - 1].output or input
        diagonal = self:rethrowErrors(module, i, method, given, diagonal) or module.diagHessianInput
      end
      self.diagHessianInput = diagonal
      return diagonal
    end
  end
end

---Gives a class the methods that follow from its traits.
---@param class table
local function extend_class(class)
  if class.__is_bilinear then
    function class:initDiagHessianParameters()
      hessian.initDiagHessianParameters(self, GRADIENTS, DIAGONALS)
    end
    function class:updateDiagHessianInput(input, diagonal)
      return hessian.updateDiagHessianInput(self, input, diagonal, { "weight" })
    end
    function class:accDiagHessianParameters(input, diagonal)
      hessian.accDiagHessianParameters(self, input, diagonal, GRADIENTS, DIAGONALS)
    end
  elseif class.__formula then
    class.updateDiagHessianInput = hessian.updateDiagHessianInputPointWise
  elseif class.__only_reshapes then
    function class:updateDiagHessianInput(input, diagonal)
      return hessian.updateDiagHessianInput(self, input, diagonal, {})
    end
  elseif class.__diag_hessian then
    function class:updateDiagHessianInput(input)
      self.diagHessianInput = self:__diag_hessian(input)
      return self.diagHessianInput
    end
  end
end

local enabled = false

---Gives modules `initDiagHessianParameters`, `updateDiagHessianInput` and
---`accDiagHessianParameters`, and makes the diagonals a third result of `parameters` and
---`getParameters`.
function hessian.enable()
  if enabled then return end
  enabled = true
  extend_bases()
  extend_sequential()
  for name in pairs(nn) do
    local class = torch.getmetatable("nn." .. name)
    if class and overrides.is_sealed(class) then extend_class(class) end
  end
end
