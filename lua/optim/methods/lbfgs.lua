-- Limited-memory BFGS. The state carries over from call to call:
--   old_dirs, old_stps  the latest moves of x, and the changes of the gradient that they caused
--   Hdiag               the scale of the inverse Hessian before those corrections
--   d, t                the last direction and the step taken along it
--   f_old, g_old        the value and gradient before that step
local method = require("optim.method")

local DEFAULTS = {
  maxIter = 20,
  tolFun = 1e-5,
  tolX = 1e-9,
  nCorrection = 100,
  learningRate = 1,
  maxEval = method.MANUAL,
  lineSearch = method.MANUAL,
  lineSearchOptions = method.MANUAL,
  verbose = method.MANUAL,
}
local EVALUATIONS_PER_ITERATION = 1.25

-- A move along which the function curves less than this would spoil the estimate.
local MIN_CURVATURE = 1e-10

-- The curvature along each remembered move. Those of a loaded state are found on first use.
---@type table<torch.Tensor, number>
local curvatures = setmetatable({}, { __mode = "k" })

---Adds the last step to the history. The tensors of the pair that drops out are reused.
---@param call optim.Call
---@param gradient torch.Tensor
local function update_history(call, gradient)
  local state = call.state
  local move = call:buffer("spare_dir"):mul(state.d, state.t)
  local change = call:buffer("spare_stp"):add(gradient, -1, state.g_old)
  local curvature = move:dot(change)
  if curvature <= MIN_CURVATURE or curvature ~= curvature then return end
  curvatures[move] = curvature
  state.Hdiag = curvature / change:dot(change)
  table.insert(state.old_dirs, move)
  table.insert(state.old_stps, change)
  state.spare_dir, state.spare_stp = nil, nil
  while #state.old_dirs > call.settings.nCorrection do
    state.spare_dir = table.remove(state.old_dirs, 1)
    state.spare_stp = table.remove(state.old_stps, 1)
  end
end

---Sets `state.d` to minus the estimated inverse Hessian times the gradient (two-loop recursion).
---@param call optim.Call
---@param gradient torch.Tensor
---@return torch.Tensor
local function find_direction(call, gradient)
  local moves, changes = call.state.old_dirs, call.state.old_stps
  local direction, alphas = call:buffer("d"):mul(gradient, -1), {}
  for i = #moves, 1, -1 do
    local move = moves[i]
    curvatures[move] = curvatures[move] or move:dot(changes[i])
    alphas[i] = move:dot(direction) / curvatures[move]
    direction:add(-alphas[i], changes[i])
  end
  direction:mul(call.state.Hdiag)
  for i, move in ipairs(moves) do
    direction:add(alphas[i] - changes[i]:dot(direction) / curvatures[move], move)
  end
  return direction
end

---Why there is no point in another iteration, if so.
---@param call optim.Call
---@param value number
---@param gradient torch.Tensor
---@return string?
local function convergence(call, value, gradient)
  local state, settings = call.state, call.settings
  if gradient:norm(1) <= settings.tolFun then return "the gradient is below tolFun" end
  if math.abs(state.t) * state.d:norm(1) <= settings.tolX then return "the step is below tolX" end
  if math.abs(value - state.f_old) < settings.tolX then return "the gain is below tolX" end
  return nil
end

---Runs up to `maxIter` iterations, with `config.lineSearch` or else with fixed steps. Returns `x`,
---the values on the way, and the number of evaluations.
return method.define("lbfgs", DEFAULTS, function(call, x, settings)
  local state, search = call.state, call:setting("lineSearch")
  if search and type(search) ~= "function" then
    call:fail("lineSearch must be a function, such as optim.lswolfe, got %s", tostring(search))
  end
  local budget = call:number("maxEval", EVALUATIONS_PER_ITERATION * settings.maxIter)
  local value, gradient = call:evaluate()
  local values, evaluations = { value }, 1
  call:count("funcEval")
  call:count("nIter", 0)
  if gradient:norm(1) <= settings.tolFun then
    call:report("the gradient is below tolFun")
    return x, values
  end

  for iteration = 1, settings.maxIter do
    local step = settings.learningRate
    if call:count("nIter") == 1 then
      state.old_dirs, state.old_stps, state.Hdiag = {}, {}, 1
      step = step * math.min(1, 1 / gradient:norm(1))
    else
      update_history(call, gradient)
    end
    local direction = find_direction(call, gradient)
    local derivative = gradient:dot(direction)
    call:buffer("g_old"):copy(gradient)
    state.f_old, state.t = value, 0
    if derivative > -settings.tolX then break end

    local last, spent = iteration == settings.maxIter, 0
    if search then
      local options = call:setting("lineSearchOptions")
      value, gradient, x, step, spent =
        search(call.opfunc, x, step, direction, value, gradient, derivative, options)
      call.x = x
    else
      x:add(step, direction)
      -- The next call starts with an evaluation, perhaps on another batch.
      if not last then
        spent, value, gradient = 1, call:evaluate()
      end
    end
    if spent > 0 then values[#values + 1] = value end
    state.t, evaluations = step, evaluations + spent
    call:count("funcEval", spent)

    local reason = last and "stopped at maxIter"
      or evaluations >= budget and "stopped at maxEval"
      or convergence(call, value, gradient)
    if reason then
      call:report(reason)
      break
    end
  end
  return x, values, evaluations
end)
