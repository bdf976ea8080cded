---Functions as modules and criteria.
local box = require("autograd.core.box")
local grad = require("autograd.grad")
local known = require("autograd.layers.known")
local native = require("autograd.native")
local nest = require("autograd.core.nest")
local nn = require("nn")
local overrides = require("nn.overrides")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")
local transforms = require("autograd.transforms")
local values = require("nn.values")

local auto = {
  ---The classes made so far, by their short names.
  classes = {},
}

---Each layer's last forward pass. It is kept outside the layer, which can then be saved. A tape
---refers to the layer's tensors but never to the layer, so the keys do get collected.
---@type table<table, table>
local passes = setmetatable({}, { __mode = "k" })

-- Modules

local Module = {}

---@param fn fun(input: any, weight: torch.Tensor?, bias: torch.Tensor?): any
---@param weight? torch.Tensor
---@param biases? torch.Tensor
function Module:__init(fn, weight, biases)
  nn.Module.__init(self)
  transforms.check_callable(fn, "AutoModule")
  self.fn, self.weight, self.bias = fn, weight, biases
  self.gradWeight, self.gradBias =
    weight and weight:clone():zero(), biases and biases:clone():zero()
end

---@param input any
---@return any
function Module:updateOutput(input)
  local fn = self.fn
  transforms.check_callable(fn, torch.type(self))
  local output, pull = transforms.vjp(function(given)
    return fn(given[1], given[2], given[3])
  end, { input, self.weight, self.bias })
  passes[self], self.output = { pull = pull }, values.copy(self.output, output)
  return self.output
end

---@param self any
---@param input any
---@param gradOutput any
---@return any[] gradients of the input, the weight and the bias
local function pull_back(self, input, gradOutput)
  if not passes[self] then self:updateOutput(input) end
  return passes[self].pull(nest.map(function(output, g)
    local is_paired = torch.isTensor(g)
      and torch.isTensor(output)
      and g:nElement() == output:nElement()
    return is_paired and shapes.fit(g, output) or g
  end, self.output, gradOutput))
end

---@param self any
---@param gradients any[]
---@param scale? number
local function accumulate(self, gradients, scale)
  if self.weight then self.gradWeight:add(scale or 1, gradients[2]) end
  if self.bias then self.gradBias:add(scale or 1, gradients[3]) end
end

---@param input any
---@param gradOutput any
---@return any
function Module:updateGradInput(input, gradOutput)
  local gradients = pull_back(self, input, gradOutput)
  local pass = passes[self]
  pass.gradients, pass.of, pass.stamp = gradients, gradOutput, native.stamp(gradOutput)
  self.gradInput = gradients[1]
  return self.gradInput
end

---@param input any
---@param gradOutput any
---@param scale? number
function Module:accGradParameters(input, gradOutput, scale)
  if not self.weight and not self.bias then return end
  local pass = passes[self] or {}
  local is_known = rawequal(pass.of, gradOutput) and pass.stamp == native.stamp(gradOutput)
  accumulate(self, is_known and pass.gradients or pull_back(self, input, gradOutput), scale)
  pass.of = nil
end

---@return nn.Module
function Module:clearState()
  passes[self] = nil
  return nn.Module.clearState(self)
end

---@param module any
---@param input any
---@param given table
---@return any
local function run_module(module, input, given)
  return module.fn(input, given[module.weight or false], given[module.bias or false])
end

-- Criteria

local Criterion = {}

---@param fn fun(input: any, target: any): autograd.Value
function Criterion:__init(fn)
  nn.Criterion.__init(self)
  transforms.check_callable(fn, "AutoCriterion")
  self.fn = fn
end

---@param input any
---@param target any
---@return number
function Criterion:updateOutput(input, target)
  self.gradInput, self.output, self.predictions = grad(self.fn)(input, target)
  passes[self] = { input = input, target = target }
  return self.output
end

---@param input any
---@param target any
---@return any
function Criterion:updateGradInput(input, target)
  local pass = passes[self]
  if not (pass and rawequal(pass.input, input) and rawequal(pass.target, target)) then
    self:updateOutput(input, target)
  end
  passes[self] = nil
  return self.gradInput
end

---@param criterion any
---@param input any
---@param target any
---@return autograd.Value
local function run_criterion(criterion, input, target)
  return (criterion.fn(input, target))
end

---Makes a function from a name to the class of that name, which it declares if need be.
---@param prefix string
---@param parent string
---@param methods table
---@param rule function for use inside a differentiated function
---@return fun(name: string): any
local function declarer(prefix, parent, methods, rule)
  local constructors = {}
  local function declare(name)
    if type(name) ~= "string" then
      box.refuse("expected a class's name, got %s", box.describe(name))
    end
    if not constructors[name] then
      local home = {}
      local class = torch.class(prefix .. name, parent, home)
      for key, method in pairs(methods) do
        class[key] = method
      end
      overrides.seal(class)
      constructors[name], known.rules[prefix .. name] = select(2, next(home)), rule
    end
    auto.classes[name] = constructors[name]
    return constructors[name]
  end

  -- A file may hold a class that this program has not named yet.
  local factory = torch.factory
  function torch.factory(name)
    if type(name) == "string" and name:sub(1, #prefix) == prefix then
      declare(name:sub(#prefix + 1))
    end
    return factory(name)
  end
  return declare
end

auto.module = declarer("autograd.nn.module.", "nn.Module", Module, run_module)
auto.criterion = declarer("autograd.nn.criterion.", "nn.Criterion", Criterion, run_criterion)

return auto
