---Criteria made of other criteria and modules, and a module made of a criterion.
local check = require("nn.check")
local common = require("nn.criteria.common")
local define = require("nn.define")
local graph_native = require("graph.native")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")
local utils = require("nn.utils")
local values = require("nn.values")

---For each sum of criteria, the last loss of each part. One criterion may serve as several parts.
---@type table<table, number[]?>
local part_losses = setmetatable({}, { __mode = "k" })

---Calls a method of one of the `criterions`. An error comes back with its name, if it has one.
---@param self table
---@param i integer
---@param method string
---@param ... any
---@return any
local function call_part(self, i, method, ...)
  local criterion, name = self.criterions[i], self.names and self.names[i]
  if not name then return criterion[method](criterion, ...) end
  local ok, result = pcall(criterion[method], criterion, ...)
  if ok then return result end
  if type(result) ~= "string" then error(result, 0) end
  error(("%s: for the output and the target %q: %s"):format(self.__typename, name, result), 0)
end

---Gives a class the methods of a weighted sum of its `criterions`.
---@param class table
---@param operands fun(self: any, i: integer, input: any, target: any): any, any those of the i-th
local function sum_criteria(class, operands)
  function class.updateOutput(self, input, target)
    local sum, losses = 0, {}
    part_losses[self] = losses
    for i in ipairs(self.criterions) do
      local loss = call_part(self, i, "updateOutput", operands(self, i, input, target))
      sum, losses[i] = sum + self.weights[i] * loss, loss
    end
    self.output = sum
    return sum
  end

  local function sum_gradients(self, input, target, method, ...)
    self.gradInput = values.zeros(self.gradInput, input)
    for i in ipairs(self.criterions) do
      local part, truth = operands(self, i, input, target)
      local gradient = call_part(self, i, method, part, truth, ...)
      utils.recursiveAdd(operands(self, i, self.gradInput, target), self.weights[i], gradient)
    end
    return self.gradInput
  end

  function class.updateGradInput(self, input, target)
    return sum_gradients(self, input, target, "updateGradInput")
  end

  common.has_parts(class, function(self, input, target, samples)
    local terms, sum, losses = {}, 0, {}
    part_losses[self] = losses
    for i in ipairs(self.criterions) do
      local part, truth = operands(self, i, input, target)
      local name = self.names and self.names[i]
      for _, term in ipairs(call_part(self, i, "_terms", part, truth, samples)) do
        losses[i] = (losses[i] or 0) + term.loss
        if name then
          term.output, term.unweighted = tostring(name), term.loss
        end
        term.loss = self.weights[i] * term.loss
        terms[#terms + 1], sum = term, sum + term.loss
      end
    end
    self.output = sum
    return terms
  end, function(self, input, target, next_factor)
    return sum_gradients(self, input, target, "_scaledBackward", next_factor)
  end)
end

---@param self table
---@param criterion any
---@return table criterion
local function checked(self, criterion)
  local holds = type(criterion) == "table" and criterion.updateOutput
  return check.that(self, holds, "a criterion", criterion)
end

---`nn.MultiCriterion()` is the weighted sum of the criteria given to `add(criterion, [weight])`,
---all on the same input and target.
---Shapes: those of its criteria
---@class nn.MultiCriterion: nn.Criterion
---@field criterions nn.Criterion[]
local Multi, Criterion = define("nn.MultiCriterion", "nn.Criterion")

function Multi:__init()
  Criterion.__init(self)
  self.criterions, self.weights = {}, torch.DoubleStorage()
end

---@param criterion nn.Criterion
---@param weight? number 1 by default
---@return nn.MultiCriterion self
function Multi:add(criterion, weight)
  table.insert(self.criterions, checked(self, criterion))
  self.weights:resize(#self.criterions)[#self.criterions] = weight or 1
  return self
end

sum_criteria(Multi, function(_, _, input, target)
  return input, target
end)

---The first criterion decides.
---@type nn.Predictor
function Multi:_predictions(input, target)
  return self.criterions[1]:_predictions(input, target)
end

---`nn.ParallelCriterion([criteria], [repeatTarget])` is the weighted sum of the criteria given to
---`add(criterion, [weight], [name])`, each on its own entry of the input, and of the target unless
---`repeatTarget` is true. `criteria` is a table of them to start with: a list, or by name for the
---named outputs of a DAG. In it `{criterion, weight}` may take a criterion's place.
---Shapes: a table of inputs, and a table of targets
---@class nn.ParallelCriterion: nn.Criterion
---@field criterions nn.Criterion[]
---@field names? table<integer, string|integer> the entry of each criterion that has a name
local Parallel = define("nn.ParallelCriterion", "nn.Criterion")

---@param criteria? table<string|integer, nn.Criterion|table>|boolean
---@param repeatTarget? boolean whether all get the whole target
function Parallel:__init(criteria, repeatTarget)
  Criterion.__init(self)
  if type(criteria) ~= "table" then
    check.that(self, not (criteria and repeatTarget), "a table of criteria", criteria)
    criteria, repeatTarget = {}, repeatTarget or criteria --[[@as boolean?]]
  end
  check.that(self, torch.type(criteria) == "table", "a table of criteria", criteria)
  self.criterions, self.weights, self.gradInput, self.repeatTarget = {}, {}, {}, repeatTarget
  for _, key in ipairs(sorted_keys(criteria)) do
    local entry = criteria[key] --[[@as any]]
    if torch.type(entry) ~= "table" or entry.updateOutput then entry = { entry } end
    check.that(self, type(entry[2] or 1) == "number", "a number as the weight", entry[2])
    self:add(entry[1], entry[2], key ~= #self.criterions + 1 and key or nil)
  end
end

---@param criterion nn.Criterion
---@param weight? number 1 by default
---@param name? string|integer its entry in the input and the target; its position by default
---@return nn.ParallelCriterion self
function Parallel:add(criterion, weight, name)
  table.insert(self.criterions, checked(self, criterion))
  table.insert(self.weights, weight or 1)
  if name then
    self.names = self.names or {}
    self.names[#self.criterions] = name
  end
  return self
end

---The loss of each criterion in the last `forward`, before its weight, by its name or position.
---@return table<string|integer, number>
function Parallel:losses()
  local losses, latest = {}, part_losses[self] or {}
  for i in ipairs(self.criterions) do
    local key = self.names and self.names[i] or i
    losses[key] = (losses[key] or 0) + (latest[i] or 0)
  end
  return losses
end

---@param self nn.ParallelCriterion
---@param value any
---@param role string
---@param key string|integer
local function check_entry(self, value, role, key)
  if type(value) == "table" and value[key] ~= nil then return end
  check.that(self, false, ("a table with %q as the %s"):format(key, role), value)
end

sum_criteria(Parallel, function(self, i, input, target)
  local key = self.names and self.names[i] or i
  if self.names then
    check_entry(self, input, "input", key)
  elseif not torch.isTensor(input) or input:dim() == 0 then
    check.list(self, input, nil, #self.criterions)
  end
  if self.repeatTarget then return input[key], target end
  if self.names or not torch.isTensor(target) then check.list(self, target, "the target") end
  return input[key], target[key]
end)

---`nn.ModuleCriterion(criterion, [inputModule, targetModule, castTarget])` first passes the input
---and the target through modules, which are not trained. If `castTarget` is false, `type` leaves
---`targetModule` as it is.
---Shapes: those of its criteria
---@class nn.ModuleCriterion: nn.Criterion
local ModuleCriterion = define("nn.ModuleCriterion", "nn.Criterion")

---@param criterion nn.Criterion
---@param inputModule? table
---@param targetModule? table
---@param castTarget? boolean whether `type` converts `targetModule` too; true by default
function ModuleCriterion:__init(criterion, inputModule, targetModule, castTarget)
  Criterion.__init(self)
  self.criterion, self.castTarget = checked(self, criterion), castTarget ~= false
  self.inputModule, self.targetModule = inputModule, targetModule
end

---For each ModuleCriterion, what `stamp_of` gave after its modules last ran.
---@type table<table, string?>
local stamps = setmetatable({}, { __mode = "k" })

---Text that changes when a tensor is written, or another takes its place.
---@param input any
---@param target any
---@return string
local function stamp_of(input, target)
  local place, version = graph_native.stamp({ input, target })
  return ("%a %a %s"):format(place, version, type(target) == "number" and target)
end

---Runs the modules.
---@param self nn.ModuleCriterion
---@param input any
---@param target any
---@return any input of the inner criterion
---@return any target
local function transform(self, input, target)
  self.input = self.inputModule and self.inputModule:forward(input)
  self.target = self.targetModule and self.targetModule:forward(target)
  stamps[self] = stamp_of(input, target)
  return self.input or input, self.target or target
end

---@param input any
---@param target any
---@return number
function ModuleCriterion:updateOutput(input, target)
  self.output = self.criterion:forward(transform(self, input, target))
  return self.output
end

---@param self nn.ModuleCriterion
---@param input any
---@param target any
---@param method string of the inner criterion
---@param ... any its further arguments
---@return any
local function propagate(self, input, target, method, ...)
  local inner = self.criterion
  local has_modules = self.inputModule or self.targetModule
  if has_modules and stamps[self] ~= stamp_of(input, target) then
    inner:forward(transform(self, input, target))
  end
  local gradient = inner[method](inner, self.input or input, self.target or target, ...)
  self.gradInput = self.inputModule and self.inputModule:backward(input, gradient) or gradient
  return self.gradInput
end

---@param input any
---@param target any
---@return any
function ModuleCriterion:updateGradInput(input, target)
  return propagate(self, input, target, "backward")
end

common.has_parts(ModuleCriterion, function(self, input, target, samples)
  input, target = transform(self, input, target)
  local terms = self.criterion:_terms(input, target, samples)
  self.output = self.criterion.output
  return terms
end, function(self, input, target, next_factor)
  return propagate(self, input, target, "_scaledBackward", next_factor)
end)

---@type nn.Predictor
function ModuleCriterion:_predictions(input, target)
  return self.criterion:_predictions(transform(self, input, target))
end

---@param type string
---@param tensorCache? table
---@return nn.ModuleCriterion self
function ModuleCriterion:type(type, tensorCache)
  local spared = not self.castTarget and self.targetModule
  self.input, self.target, stamps[self] = nil, nil, nil
  if spared then self.targetModule = nil end
  local converted, problem = pcall(Criterion.type, self, type, tensorCache)
  self.targetModule = spared or self.targetModule
  if not converted then error(problem, 0) end
  return self
end

---`nn.CriterionTable(criterion)` is a module that takes {input, target} and outputs the loss, as a
---number. Its gradInput holds only the input's gradient, and does not depend on gradOutput.
---Shapes: `{input, target}` -> a number
---@class nn.CriterionTable: nn.Module
local CriterionTable, Module = define("nn.CriterionTable", "nn.Module")

---@param criterion nn.Criterion
function CriterionTable:__init(criterion)
  Module.__init(self)
  self.criterion, self.gradInput = checked(self, criterion), { criterion.gradInput }
end

CriterionTable.__is_repeatable = Criterion.__is_repeatable

---@param input any[]
---@return number
function CriterionTable:updateOutput(input)
  check.list(self, input, nil, 1)
  self.output = self.criterion:updateOutput(input[1], input[2])
  return self.output
end

---@param input any[]
---@return any[]
function CriterionTable:updateGradInput(input)
  self.gradInput = { (self.criterion:updateGradInput(input[1], input[2])) }
  return self.gradInput
end

---Its output is a number, which has no sizes.
---@return integer[]
function CriterionTable.__output_sizes()
  return {}
end
