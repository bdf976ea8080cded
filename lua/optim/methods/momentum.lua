-- Gradient descent with one learning rate: plain, with momentum, and averaged.
local method = require("optim.method")
local native = require("optim.native")

local momentum = {}

local SGD = {
  learningRate = 1e-3,
  learningRateDecay = 0,
  weightDecay = 0,
  momentum = 0,
  dampening = method.OWN,
  nesterov = method.OWN,
}

---Stochastic gradient descent. `dampening` defaults to `momentum`.
momentum.sgd = method.define_step("sgd", SGD, function(call, x, settings)
  local rate, decay, kept = call:rate("evalCounter"), settings.weightDecay, settings.momentum
  local dampening, nesterov = call:number("dampening", kept), call:flag("nesterov")
  local value, gradient = call:evaluate()
  local velocity = call.state.dfdx or kept ~= 0 and x.new() or nil
  native.sgd(x, call:decayed_singly(gradient), rate, decay, kept, dampening, nesterov, velocity)
  call.state.dfdx = velocity
  call:count("evalCounter")
  return x, { value }
end)

local NAG = {
  learningRate = 1e-3,
  learningRateDecay = 0,
  weightDecay = 0,
  momentum = 0.9,
  learningRates = method.OWN, -- as in Torch7, they are part of the velocity
}

---Nesterov's accelerated gradient: coasts first, and takes the gradient where it arrives.
momentum.nag = method.define_step("nag", NAG, function(call, x, settings)
  if settings.momentum <= 0 then
    call:fail("momentum must be positive, got %g", settings.momentum)
  end
  local rate, rates = call:rate("evalCounter"), call:factors("learningRates")
  local velocity = call:buffer("dfdx"):mul(settings.momentum)
  x:add(velocity)

  local value, gradient = call:evaluate()
  gradient = call:decayed(gradient)
  if rates then gradient = call:buffer("deltaParameters"):cmul(gradient, rates) end
  x:add(-rate, gradient)
  velocity:add(-rate, gradient)
  call:count("evalCounter")
  return x, { value }
end)

local ASGD = { eta0 = 1e-4, lambda = 1e-4, alpha = 0.75, t0 = 1e6 }

---Averaged SGD. Also returns the mean of the points visited since step `t0`.
momentum.asgd = method.define_step("asgd", ASGD, function(call, x, settings)
  local state = call.state
  for key, setting in pairs(settings) do
    call.config[key] = setting
  end
  local value, gradient = call:evaluate()
  local rate, share = state.eta_t or settings.eta0, state.mu_t or 1
  local average = call:buffer("ax")
  x:mul(1 - settings.lambda * rate):add(-rate, gradient)
  if call.scaling then call.scaling:commit() end
  average:mul(1 - share):add(share, x)

  local steps = call:count("t")
  state.eta_t = settings.eta0 / (1 + settings.lambda * settings.eta0 * steps) ^ settings.alpha
  state.mu_t = 1 / math.max(1, steps - settings.t0)
  return x, { value }, average
end)

return momentum
