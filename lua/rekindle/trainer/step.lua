---One step of the optimiser, on one batch.
local blame = require("rekindle.trainer.blame")
local collectives = require("rekindle.distributed.collectives")
local options = require("rekindle.options")
local streams = require("rekindle.trainer.streams")
local torch = require("torch")
local world = require("rekindle.distributed.world")

local step = {}

---@param number number
---@return boolean
local function is_finite(number)
  return math.abs(number) < math.huge
end

---Raises, on every rank, the first finding that any of them has.
---@param run rekindle.Run
---@param finding? string
local function stop(run, finding)
  local place = ("step %d (epoch %d)"):format(run.position.step + 1, #run.history + 1)
  for rank, found in ipairs(collectives.gather(finding or false)) do
    local origin = world.size > 1 and " on rank " .. rank or ""
    if found then options.fail("trainer", "stopped before %s: %s%s", place, found, origin) end
  end
  options.fail("trainer", "stopped before %s: the gradient is too large for its type", place)
end

---Stops the run if an update has spoilt the parameters, so that they are never saved.
---@param run rekindle.Run
function step.check_parameters(run)
  if is_finite(run.weights:norm()) then return end
  local finding = blame.parameters(run.model)
  if finding then stop(run, finding) end
end

---@param run rekindle.Run
---@param norm number of the gradient
local function clip(run, norm)
  local longest, largest = run.settings.clipNorm, run.settings.clipValue
  if longest and norm > longest then run.gradients:mul(longest / norm) end
  if largest then run.gradients:clamp(-largest, largest) end
end

---@param run rekindle.Run
---@param input nn.Value
---@param target nn.Value
---@param count integer of the samples in this rank's part of the batch
---@return rekindle.Tally loss of the whole batch, before the step
function step.take(run, input, target, count)
  local model, criterion, weights, gradients = run.model, run.criterion, run.weights, run.gradients
  local drawn_from, first_loss = streams.get(weights), nil

  local function objective(x)
    if x ~= weights then weights:copy(x) end
    if first_loss then streams.set(drawn_from) end -- a line search needs one function throughout
    local loss, parts = run.parallel:computeGradients(criterion, input, target, count)
    local norm = gradients:norm()
    -- A method's later evaluations are trials, which may overshoot.
    if not (first_loss or is_finite(loss) and is_finite(norm)) then
      streams.set(drawn_from)
      stop(run, blame.batch(model, criterion, input, target))
    end
    first_loss = first_loss or parts
    clip(run, norm)
    return loss, gradients
  end

  local result = run.method(objective, weights, run.config, run.state)
  if torch.isTensor(result) and result ~= weights then weights:copy(result) end
  return first_loss or options.fail("trainer", "the method never called its objective")
end

return step
