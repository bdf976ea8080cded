---What the criteria share: their constructors' arguments, and checking inputs and targets in Lua.
local check = require("nn.check")
local torch = require("torch")

---A class, a value for every element, or a tensor of any type on any device.
---@alias nn.Target number|torch.Tensor

local common = {}

---The default `ignoreIndex`.
common.NO_CLASS = -100

local ROUNDING = 1e-6 -- by which a target may pass its bounds
local CLASS_ROUNDING = 1e-3 -- by which a class may exceed a whole number

---Initialises a criterion that has `sizeAverage`, which is true by default, and perhaps `weights`.
---@param criterion nn.Criterion
---@param sizeAverage? boolean
---@param weights? torch.Tensor
function common.initialize(criterion, sizeAverage, weights)
  torch.getmetatable("nn.Criterion").__init(criterion)
  criterion.sizeAverage = sizeAverage ~= false
  if weights then
    local is_vector = torch.isTensor(weights) and weights:dim() == 1
    criterion.weights = check.that(criterion, is_vector, "a vector of weights", weights)
  end
end

---Makes the `divisor` method of a class whose loss, with `sizeAverage`, is a mean.
---@param count fun(criterion: any, input: any, target: any): number what it is a mean over
---@return fun(criterion: any, input: any, target: any): number?
function common.mean_over(count)
  return function(criterion, input, target)
    return criterion.sizeAverage ~= false and count(criterion, input, target) or nil
  end
end

---The `divisor` method of a class whose loss is always a sum.
---@return nil
function common.summed()
  return nil
end

---Gives a class that is made of other criteria its `_terms` and `_scaledBackward`. If a script has
---replaced its passes or a part is no nn.Criterion, the whole counts as one term instead.
---@param class table with its passes defined
---@param terms fun(self: any, input: any, target: any, samples: integer): nn.LossTerm[]
---@param scaled_backward fun(self: any, input: any, target: any, next_factor: function): any
function common.has_parts(class, terms, scaled_backward)
  local base, passes = torch.getmetatable("nn.Criterion"), {}
  for _, name in ipairs({ "forward", "backward", "updateOutput", "updateGradInput", "divisor" }) do
    passes[name] = class[name]
  end
  local function is_intact(self)
    for name, pass in pairs(passes) do
      if self[name] ~= pass then return false end
    end
    for _, part in ipairs(self.criterions or { self.criterion }) do
      if not part._terms then return false end
    end
    return true
  end
  for name, method in pairs({ _terms = terms, _scaledBackward = scaled_backward }) do
    class[name] = function(self, input, target, last)
      return (is_intact(self) and method or base[name])(self, input, target, last)
    end
  end
end

---What a sum over `count` samples is multiplied by.
---@param criterion nn.Criterion
---@param count integer
---@return number
function common.factor(criterion, count)
  return criterion.sizeAverage == false and 1 or 1 / math.max(count, 1)
end

---Fails unless `input` is a tensor with elements.
---@param criterion table
---@param input any
---@return torch.Tensor input
function common.tensor(criterion, input)
  return check.that(criterion, check.tensor(criterion, input):dim() > 0, "some elements", input)
end

---A sample or a batch of them, as a matrix with a row for each.
---@param criterion table
---@param input any
---@return torch.Tensor
function common.rows(criterion, input)
  check.that(criterion, common.tensor(criterion, input):dim() <= 2, "a vector or a matrix", input)
  return input:dim() == 1 and input:contiguous():view(1, -1) or input
end

---@param tensor torch.Tensor
---@return integer[] sizes without those of 1
local function long_sizes(tensor)
  local sizes = {}
  for _, size in ipairs(tensor:size():totable()) do
    if size > 1 then sizes[#sizes + 1] = size end
  end
  return sizes
end

---Whether two tensors have the same sizes in another order, so that pairing their elements cannot
---be meant. Flattened and regrouped ones do pair up.
---@param a torch.Tensor
---@param b torch.Tensor
---@return boolean
local function is_permuted(a, b)
  if a:isSameSizeAs(b) then return false end
  local left, right = long_sizes(a), long_sizes(b)
  if table.concat(left, "x") == table.concat(right, "x") then return false end
  table.sort(left)
  table.sort(right)
  return table.concat(left, "x") == table.concat(right, "x")
end

---Fails if `tensor` has the sizes of `model` in another order.
---@param criterion table
---@param tensor torch.Tensor
---@param model torch.Tensor
---@param role string
local function check_order(criterion, tensor, model, role)
  if not is_permuted(tensor, model) then return end
  local sizes = table.concat(model:size():totable(), "x")
  check.that(criterion, false, ("%s of %s"):format(role, sizes), tensor)
end

---The two tensors of an input, which must be alike.
---@param criterion table
---@param input any
---@return torch.Tensor, torch.Tensor
function common.pair(criterion, input)
  check.list(criterion, input, nil, 2)
  local a, b = common.tensor(criterion, input[1]), common.tensor(criterion, input[2])
  if torch.type(a) ~= torch.type(b) or a:nElement() ~= b:nElement() then
    check.that(criterion, false, ("a second %s of %d"):format(torch.type(a), a:nElement()), b)
  end
  check_order(criterion, b, a, "a second tensor")
  return a, b
end

---Copies a target into `tensor`, which has the shape and type wanted. A number fills it.
---@param criterion table
---@param tensor torch.Tensor
---@param target any
---@return torch.Tensor tensor
function common.copy_target(criterion, tensor, target)
  if type(target) == "number" then return tensor:fill(target) end
  if not torch.isTensor(target) or target:nElement() ~= tensor:nElement() then
    check.that(criterion, false, ("a target of %d elements"):format(tensor:nElement()), target)
  end
  check_order(criterion, target, tensor, "a target")
  return tensor:copy(target)
end

---Fails unless every element of `value` lies between `least` and 1. This waits for the GPU, so
---criteria call it only to explain a loss of NaN.
---@param criterion table
---@param role string
---@param value nn.Target
---@param least number
function common.check_range(criterion, role, value, least)
  local tensor = type(value) == "number" and torch.DoubleTensor({ value }) or value --[[@as any]]
  for _, bound in ipairs({ tensor:min(), tensor:max() }) do
    if bound < least - ROUNDING or bound > 1 + ROUNDING then
      check.fail(criterion, "the %s holds %g, which is not between %d and 1", role, bound, least)
    end
  end
end

---Fails unless all of `classes` lie between `least` and `count`.
---@param criterion table
---@param classes torch.Tensor
---@param least integer
---@param count integer
function common.check_classes(criterion, classes, least, count)
  for _, class in ipairs({ classes:min(), classes:max() }) do
    if class < least or class > count then
      check.fail(criterion, "the target is %.14g, but the classes are 1 to %d", class, count)
    end
  end
end

---Reads a target of class numbers, in which the criterion's `ignoreIndex` counts for nothing.
---@param criterion table
---@param target any
---@param samples integer
---@param count integer of classes
---@return torch.Tensor classes a column on the host, with class 1 for an ignored target
---@return torch.Tensor counts a vector of bytes: 0 for an ignored target, and otherwise 1
function common.classes(criterion, target, samples, count)
  if type(target) == "number" then target = torch.DoubleTensor({ target }) end
  local given = common.copy_target(criterion, torch.DoubleTensor(samples, 1), target)
  local classes, fraction = given:long(), torch.frac(given):max()
  if fraction > CLASS_ROUNDING then
    check.fail(criterion, "classes are whole numbers, but a target has a fraction of %g", fraction)
  end
  local ignored = classes:eq(criterion.ignoreIndex or common.NO_CLASS)
  common.check_classes(criterion, classes:maskedFill(ignored, 1), 1, count)
  return classes, ignored:eq(0):view(-1)
end

---Zeroes the rows of a matrix whose targets are ignored.
---@param rows torch.Tensor
---@param counts torch.Tensor from `classes`
---@return torch.Tensor rows
function common.clear_ignored(rows, counts)
  if counts:all() then return rows end
  return rows:indexFill(1, counts:eq(0):nonzero():view(-1), 0)
end

---Copies `gradient` into `kept`, in the shape of `input`. It replaces a `kept` of another type.
---@param kept any
---@param input torch.Tensor
---@param gradient torch.Tensor
---@return torch.Tensor
function common.store(kept, input, gradient)
  if torch.type(kept) ~= torch.type(input) then kept = input.new() end
  return kept:resizeAs(input):copy(gradient)
end

return common
