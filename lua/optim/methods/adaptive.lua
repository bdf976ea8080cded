-- Methods that scale each parameter's step by the history of its gradient.
local method = require("optim.method")
local native = require("optim.native")
local torch = require("torch")

local adaptive = {}

local ADAGRAD = { learningRate = 1e-3, learningRateDecay = 0, weightDecay = 0 }
local ADAGRAD_EPSILON = 1e-10

---Divides by the root of the sum of all squared gradients so far.
adaptive.adagrad = method.define_step("adagrad", ADAGRAD, function(call, x)
  local value, gradient = call:evaluate()
  gradient = call:decayed(gradient)
  local squares = call:buffer("paramVariance"):addcmul(1, gradient, gradient)
  local root = call:buffer("paramStd"):sqrt(squares):add(ADAGRAD_EPSILON)
  x:addcdiv(-call:rate("evalCounter"), gradient, root)
  call:count("evalCounter")
  return x, { value }
end)

---Moves a running mean of squares toward the square of `sample`.
---@param mean torch.Tensor
---@param kept number the share of the old mean that stays
---@param sample torch.Tensor
local function track_square(mean, kept, sample)
  mean:mul(kept):addcmul(1 - kept, sample, sample)
end

local ADADELTA = { rho = 0.9, eps = 1e-6, weightDecay = 0 }

---Scales the gradient by the ratio of the recent steps' size to the recent gradients'.
adaptive.adadelta = method.define_step("adadelta", ADADELTA, function(call, x, settings)
  local value, gradient = call:evaluate()
  gradient = call:decayed(gradient)
  local gradient_squares, step_squares = call:buffer("paramVariance"), call:buffer("accDelta")
  track_square(gradient_squares, settings.rho, gradient)
  local root = call:buffer("paramStd"):add(gradient_squares, settings.eps):sqrt()
  local step = call:buffer("delta"):add(step_squares, settings.eps):sqrt()
  x:add(-1, step:cdiv(root):cmul(gradient))
  track_square(step_squares, settings.rho, step)
  call:count("evalCounter")
  return x, { value }
end)

local RMSPROP = {
  learningRate = 1e-2,
  learningRateDecay = 0,
  alpha = 0.99,
  epsilon = 1e-8,
  weightDecay = 0,
  initialMean = 0,
}

---Divides by the root of a running mean of squared gradients.
adaptive.rmsprop = method.define_step("rmsprop", RMSPROP, function(call, x, settings)
  local value, gradient = call:evaluate()
  gradient = call:decayed_singly(gradient)
  local squares = call.state.m or x.new()
  local rate, decay, epsilon = call:rate("evalCounter"), settings.weightDecay, settings.epsilon
  native.rmsprop(x, gradient, squares, rate, decay, epsilon, settings.alpha, settings.initialMean)
  call.state.m = squares
  call:count("evalCounter")
  return x, { value }
end)

---@param name "adam"|"adamw"
---@param weight_decay number its default
---@return optim.Method
local function define_adam(name, weight_decay)
  local defaults = {
    learningRate = 1e-3,
    learningRateDecay = 0,
    beta1 = 0.9,
    beta2 = 0.999,
    epsilon = 1e-8,
    weightDecay = weight_decay,
  }
  local function run(call, x, settings)
    local value, gradient = call:evaluate()
    local state = call.state
    local mean, squares, step = state.m or x.new(), state.v or x.new(), (state.t or 0) + 1
    local rate, decay = call:rate("t"), settings.weightDecay
    local beta1, beta2 = settings.beta1, settings.beta2
    if name == "adam" then
      gradient = call:decayed_singly(gradient)
    elseif call.decays then
      x:addcmul(-rate, call.decays, x)
    end
    native[name](x, gradient, mean, squares, step, rate, decay, beta1, beta2, settings.epsilon)
    state.m, state.v, state.t = mean, squares, step
    return x, { value }
  end
  return method.define(name, defaults, run, { steps = true, strict = name == "adamw" })
end

---Steps along a running mean of gradients, divided by the root of that of their squares.
adaptive.adam = define_adam("adam", 0)

---Adam whose weight decay shrinks the parameters directly, by `learningRate * weightDecay`.
adaptive.adamw = define_adam("adamw", 1e-2)

local ADAMAX = {
  learningRate = 2e-3,
  learningRateDecay = 0,
  beta1 = 0.9,
  beta2 = 0.999,
  epsilon = 1e-38,
  weightDecay = 0,
}

---Adam with a fading maximum of the gradient's magnitude as the divisor.
adaptive.adamax = method.define_step("adamax", ADAMAX, function(call, x, settings)
  local value, gradient = call:evaluate()
  gradient = call:decayed(gradient)
  local mean, peak = call:buffer("m"), call:buffer("u")
  mean:mul(settings.beta1):add(1 - settings.beta1, gradient)
  peak:mul(settings.beta2):cmax(call:buffer("magnitude"):abs(gradient):add(settings.epsilon))
  local rate = call:rate("t")
  x:addcdiv(-rate / (1 - settings.beta1 ^ call:count("t")), mean, peak)
  return x, { value }
end)

local RPROP_FIRST_STEP = 0.1
local RPROP = {
  stepsize = method.OWN,
  etaplus = 1.2,
  etaminus = 0.5,
  stepsizemin = 1e-6,
  stepsizemax = 50,
  niter = 1,
}

---Follows the gradient's sign. A step grows while the sign holds; when it flips, the step shrinks
---and the parameter rests for one turn.
adaptive.rprop = method.define_step("rprop", RPROP, function(call, x, settings)
  -- Where one table is both config and state, the tensor of steps takes the setting's place.
  if not torch.isTensor(call.state.stepsize) then
    call.state.stepsize = x.new():resizeAs(x):fill(call:number("stepsize", RPROP_FIRST_STEP))
  end
  local values = {}
  for turn = 1, settings.niter do
    local value, gradient = call:evaluate()
    local previous, scratch = call:buffer("delta"), call:buffer("sign")
    scratch:cmul(previous, gradient)
    local held, flipped = scratch:gt(0), scratch:lt(0)
    scratch:fill(1):maskedFill(held, settings.etaplus):maskedFill(flipped, settings.etaminus)
    local steps = call:buffer("stepsize")
    steps:cmul(scratch):clamp(settings.stepsizemin, settings.stepsizemax)
    previous:copy(gradient):maskedFill(flipped, 0)
    x:addcmul(-1, scratch:sign(previous), steps)
    values[turn] = value
  end
  return x, values
end)

return adaptive
