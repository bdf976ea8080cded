-- Makes the case of a class and a seed, and shrinks one that fails.
local models = require("spec.differential.models")
local overrides = require("nn.overrides")
local pick = require("spec.support.views").pick
local routes = require("spec.differential.routes")
local steps = require("spec.differential.steps")
local substitute = require("nn.substitute")
local torch = require("torch")
local vocabulary = require("spec.differential.vocabulary")

local cases = {}

local TWISTS = { "freezing", "a switch of mode", "another forward" }

-- Calls `action` while the case's class, if it has one, is patched.
function cases.within(case, action, ...)
  local arguments = { ... }
  local class = case.patched and torch.getmetatable(case.patched) or {}
  return substitute(class, vocabulary.SINE, function()
    return action(case, unpack(arguments))
  end)
end

-- The output of a new model in one step, with the weights of that step, and that model.
local function forward(case, number)
  local model, input = steps.build(case, routes.plain.dialect), nil
  for i = 1, number do
    input = steps.advance(case, model, case.steps[i])
  end
  local step = setmetatable({ forward_only = true }, { __index = case.steps[number] })
  return steps.take(model, step, input, routes.plain).output, model
end

-- A constant hides a NaN before it from the output, but not from the gradients.
local function output_without_nan(case, number)
  local output, model = forward(case, number)
  for _, module in ipairs(model:listModules()) do
    assert(not (torch.isTensor(module.output) and module.output:ne(module.output):any()))
  end
  return output
end

function cases.can_take(case, number)
  return nil
    ~= models.usable_output(function()
      return cases.within(case, output_without_nan, number)
    end)
end

-- Whether backward can run the last step's forward pass again. If not, it may refuse another input.
function cases.is_repeatable(case)
  if case.patched then return false end
  for _, module in ipairs(select(2, forward(case, 3)):listModules()) do
    if not (overrides.is_built_in(module.updateOutput) and module:__is_repeatable()) then
      return false
    end
  end
  return true
end

local function is_sound(case)
  return cases.can_take(case, 1) and cases.can_take(case, 2) and cases.can_take(case, 3)
end

local function draw_step()
  return {
    seed = math.random(1e6),
    batch = models.BATCH,
    train = math.random() < 0.6,
    scale = pick({ 1, 0.5 }),
  }
end

function cases.draw(class, seed)
  local hash = seed
  for i = 1, #class do
    hash = (hash * 31 + class:byte(i)) % 1000000007
  end
  math.randomseed(hash)
  torch.manualSeed(hash)
  for _ = 1, 50 do
    local case = { class = class, seed = seed, steps = { draw_step(), draw_step(), draw_step() } }
    case.model, case.input = models.draw(class)
    local patched = pick({ "nn.Tanh", "nn.Threshold", "nn.MulConstant" })
    case.patched = math.random() < 0.15 and patched or nil
    for _, step in ipairs(case.steps) do
      step.in_place = case.model:find("IN_PLACE")
    end
    local second, last = case.steps[2], case.steps[3]
    second.batch, second.forward_only = 2, math.random() < 0.3
    case.takes_any_batch = cases.can_take(case, 2)
    second.batch = case.takes_any_batch and pick({ 1, 2, 5 }) or models.BATCH
    if not cases.can_take(case, 2) then
      second.batch, case.takes_any_batch = models.BATCH, false
    end
    last.twist = math.random() < 0.6 and pick(TWISTS) or nil
    if is_sound(case) then
      -- Backward cannot tell the two inputs apart if they are equal.
      local is_blind = case.input:find("^positions") and not cases.is_repeatable(case)
      if is_blind and last.twist == "another forward" then last.twist = nil end
      return case
    end
  end
  error("no model of it gives finite results", 0)
end

-- The code of each model that has one call replaced by its argument, by nn.Identity or by nothing.
local function simpler_models(code)
  local found = {}
  for first, last in code:gmatch("()[%a.]+()%(") do
    local before, inside, after = code:sub(1, first - 1), code:match("^(%b())(.*)", last)
    local call = code:sub(first, last - 1) .. inside
    table.insert(found, call)
    table.insert(found, before:gsub(", $", "") .. after)
    table.insert(found, before .. after:gsub("^, ", ""))
    table.insert(found, before .. inside:sub(2, -2) .. after)
    if not call:find("^nn.Identity") then
      table.insert(found, before .. "nn.Identity()" .. after)
    end
  end
  return found
end

-- Simplifies the case's model for as long as it `fails`.
function cases.shrink(case, fails)
  local tried, model = {}, nil
  while model ~= case.model do
    model = case.model
    tried[model] = true
    for _, simpler in ipairs(simpler_models(model)) do
      case.model = simpler
      if not tried[simpler] and is_sound(case) and fails(case) then break end
      case.model, tried[simpler] = model, true
    end
  end
end

function cases.describe(case)
  local lines = { "model: " .. case.model, "input: " .. case.input }
  if case.patched then
    table.insert(lines, "with the methods of " .. case.patched .. " replaced")
  end
  local told = {}
  for i, step in ipairs(case.steps) do
    told[i] = (step.train and "train" or "evaluate") .. " at N = " .. step.batch
    told[i] = told[i] .. (step.forward_only and ", forward only" or "")
    told[i] = told[i] .. (step.twist and ", " .. step.twist .. " before backward" or "")
  end
  return table.concat(lines, "\n  ") .. "\n  steps: " .. table.concat(told, "; ")
end

return cases
