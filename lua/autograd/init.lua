---Automatic differentiation of ordinary Lua functions. docs/autograd.md describes it.
local auto = require("autograd.layers.auto")
local box = require("autograd.core.box")
local dispatch = require("autograd.operations.dispatch")
local dual = require("autograd.dual")
local grad = require("autograd.grad")
local nnwrapper = require("autograd.nnwrapper")
local param = require("autograd.param")
local primitive = require("autograd.primitive")
local transforms = require("autograd.transforms")
local util = require("autograd.util")

local autograd = {
  grad = grad,
  vjp = transforms.vjp,
  jvp = transforms.jvp,
  jacobian = transforms.jacobian,
  hessian = transforms.hessian,
  hvp = transforms.hvp,
  gradcheck = require("autograd.gradcheck")({ randomizeInput = false }),

  Param = param.new,
  diff = param.diff,
  params = param.each,

  Dual = dual.new,
  constant = dual.constant,
  variable = dual.variable,

  primitive = primitive.define,
  stopGradient = primitive.stop_gradient,
  zeroGradient = primitive.zero_gradient,
  where = util.where,

  functionalize = nnwrapper.functionalize,
  nnwrapper = nnwrapper,
  nn = nnwrapper.functionalize("nn"),
  AutoModule = auto.module,
  AutoCriterion = auto.criterion,
  auto = auto.classes,

  loss = require("autograd.loss"),
  model = require("autograd.model"),
  module = require("autograd.module"),
  optim = require("autograd.optim"),
  overload = require("autograd.overload"),
  util = util,
  profile = { SUMMARY = "summary", DETAILED = "detailed", OFF = "off" },
}
autograd.nn.AutoModule, autograd.nn.AutoCriterion = auto.module, auto.criterion

---@param x any
---@return any value of a result of `diff`, or the plain contents of Params, duals and traced values
function autograd.value(x)
  return param.is_result(x) and x.value or primitive.stop_gradient(x)
end

-- torch-autograd has two engines. There is one here, so these change nothing.
local optimizing = false

---@param enabled boolean
function autograd.optimize(enabled)
  optimizing = enabled
end

---@return boolean
function autograd.optimizing()
  return optimizing
end

---@param _enabled boolean
function autograd.protected(_enabled) end

-- The fields of Params and dual numbers, and how they are saved.

dispatch.fields.value = box.plain

---@param self autograd.Box
---@return any
function dispatch.fields.derivative(self)
  return self._trace == dual.trace and self._link or nil
end

---@param self autograd.Box
---@param file torch.File
function box.class.write(self, file)
  file:writeObject({ value = box.plain(self), derivative = dispatch.fields.derivative(self) })
end

---@param self autograd.Box
---@param file torch.File
function box.class.read(self, file)
  local saved = file:readObject()
  local made = saved.derivative and dual.new(saved.value, saved.derivative)
    or param.new(saved.value)
  for field, value in pairs(made) do
    rawset(self, field, value)
  end
end
dispatch.methods.write, dispatch.methods.read = box.class.write, box.class.read

return setmetatable(autograd, {
  __call = function(_, ...)
    return grad(...)
  end,
})
