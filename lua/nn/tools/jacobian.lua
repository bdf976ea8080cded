---Checks of a module's derivatives against finite differences. A Jacobian has a row for each
---element varied and a column for each element of the output. The tests return the largest error.
local nn = require("nn.package")
local torch = require("torch")

local STEP = 1e-6

---Fills a tensor from [low, high), by default [-2, 2).
---@param tensor torch.Tensor
---@param low? number
---@param high? number
---@return torch.Tensor tensor
local function scramble(tensor, low, high)
  low, high = low or -2, high or 2
  return tensor:copy(torch.rand(tensor:nElement()) * (high - low) + low)
end

---@param a torch.Tensor
---@param b torch.Tensor
---@return number
local function gap(a, b)
  return a:nElement() + b:nElement() == 0 and 0 or (a - b):abs():max()
end

---The element of a tensor at a place in row-major order, as an index.
---@param tensor torch.Tensor
---@param place integer
---@return integer[]
local function index_of(tensor, place)
  local index, rest = {}, place - 1
  for d = tensor:dim(), 1, -1 do
    index[d], rest = rest % tensor:size(d) + 1, math.floor(rest / tensor:size(d))
  end
  return index
end

---A matrix with a column for each element of the output: what `probe` returns for a gradient that
---is 1 at that element alone.
---@param module nn.Module
---@param input any
---@param rows integer
---@param probe fun(gradOutput: torch.Tensor): torch.Tensor
---@return torch.Tensor
local function by_output(module, input, rows, probe)
  local unit = module:forward(input):clone()
  local result = torch.Tensor(rows, unit:nElement())
  for column = 1, unit:nElement() do
    unit:zero():view(-1)[column] = 1
    result:select(2, column):copy(probe(unit))
  end
  return result
end

---Both backward methods, from zeroed gradients.
---@param module nn.Module
---@param input any
---@param gradOutput torch.Tensor
---@return any gradInput
local function differentiate(module, input, gradOutput)
  module:zeroGradParameters()
  local gradInput = module:updateGradInput(input, gradOutput)
  module:accGradParameters(input, gradOutput)
  return gradInput
end

---The Jacobian of `param` by `accUpdateGradParameters`: each column is `param` after a step of 1.
---@param module nn.Module
---@param input any
---@param param torch.Tensor
---@return torch.Tensor
local function backward_update(module, input, param)
  local weights, saved = module:parameters() or {}, {}
  for i, weight in ipairs(weights) do
    saved[i] = weight:clone()
  end
  return by_output(module, input, param:nElement(), function(unit)
    module:updateGradInput(input, unit)
    module:accUpdateGradParameters(input, unit, 1)
    local stepped = param:clone()
    for i, weight in ipairs(weights) do
      weight:copy(saved[i])
    end
    return stepped
  end)
end

---How far a saved and reloaded module is from the original, forward and backward.
---@param module nn.Module
---@param input torch.Tensor
---@param minval? number
---@param maxval? number
---@return number forward
---@return number backward
local function test_io(module, input, minval, maxval)
  local given = input:clone()
  local gradOutput = scramble(module:forward(input):clone(), minval, maxval)
  differentiate(module, input, gradOutput:clone())
  local output, gradInput = module.output:clone(), module.gradInput:clone()
  assert(module:clearState() == module, "clearState must return the module")
  local loaded = torch.deserialize(torch.serialize(module))
  loaded:forward(given)
  differentiate(loaded, given, gradOutput)
  return gap(output, loaded.output), gap(gradInput, loaded.gradInput)
end

---The error of each way to step a parameter, alone and shared between two modules.
---@param module nn.Module
---@param input any
---@param weight string the name of the parameter
---@param gradWeight string that of its gradient
---@return table<string, number>
local function test_all_updates(module, input, weight, gradWeight)
  local rate, reference = torch.uniform(0.1, 1), module:clone()
  local gradOutput = reference:forward(input):clone():uniform()
  differentiate(reference, input, gradOutput)

  local errors = {}
  for count, suffix in ipairs({ "", " [shared]" }) do
    local expected = module[weight] - reference[gradWeight] * (rate * count)
    for _, method in ipairs({ "accGradParameters", "accUpdateGradParameters" }) do
      local direct, copies, sum = method == "accUpdateGradParameters", { module:clone() }, 0
      if count == 2 then copies[2] = module:clone():share(copies[1], weight) end
      for _, copy in ipairs(copies) do
        copy:forward(input)
        copy:zeroGradParameters()
        copy:updateGradInput(input, gradOutput)
        if not direct then copy:accGradParameters(input, gradOutput) end
      end
      for _, copy in ipairs(copies) do
        if direct then
          copy[method](copy, input, gradOutput, rate)
        else
          copy:updateParameters(rate)
        end
      end
      for _, copy in ipairs(copies) do
        sum = sum + (copy[weight] - expected):norm()
      end
      errors[method .. suffix] = sum
    end
  end
  return errors
end

---The checks, for inputs of which `varied` picks the part that has a derivative.
---@param varied fun(input: torch.Tensor): torch.Tensor
---@return table<string, function>
local function checks(varied)
  local set =
    { backwardUpdate = backward_update, testIO = test_io, testAllUpdate = test_all_updates }

  ---The Jacobian of `param`, by default of the input, by finite differences.
  ---@param module nn.Module
  ---@param input torch.Tensor
  ---@param param? torch.Tensor
  ---@param perturbation? number
  ---@return torch.Tensor
  function set.forward(module, input, param, perturbation)
    local moved, step = param or varied(input), perturbation or STEP
    local result = torch.Tensor(moved:nElement(), module:forward(input):nElement())
    local below = torch.Tensor(result:size(2))
    for place = 1, moved:nElement() do
      local index = index_of(moved, place)
      local centre = moved[index]
      moved[index] = centre - step
      below:copy(module:forward(input))
      moved[index] = centre + step
      result[place]:copy(module:forward(input)):add(-1, below)
      moved[index] = centre
    end
    return result:div(2 * step)
  end

  ---The same by the backward pass, which leaves the gradient of `param` in `dparam`.
  ---@param module nn.Module
  ---@param input torch.Tensor
  ---@param param? torch.Tensor
  ---@param dparam? torch.Tensor
  ---@return torch.Tensor
  function set.backward(module, input, param, dparam)
    return by_output(module, input, (param or varied(input)):nElement(), function(unit)
      local gradInput = differentiate(module, input, unit)
      return param and dparam or varied(gradInput)
    end)
  end

  ---What `backwardUpdate` should give, by finite differences.
  ---@param module nn.Module
  ---@param input torch.Tensor
  ---@param param torch.Tensor
  ---@param perturbation? number
  ---@return torch.Tensor
  function set.forwardUpdate(module, input, param, perturbation)
    local jacobian = set.forward(module, input, param, perturbation)
    return jacobian:mul(-1):add(torch.Tensor(param:nElement(), 1):copy(param):expandAs(jacobian))
  end

  ---@param module nn.Module
  ---@param input torch.Tensor is filled at random
  ---@param minval? number
  ---@param maxval? number
  ---@param perturbation? number
  ---@return number
  function set.testJacobian(module, input, minval, maxval, perturbation)
    scramble(varied(input), minval, maxval)
    return gap(set.forward(module, input, nil, perturbation), set.backward(module, input))
  end

  ---@param module nn.Module
  ---@param input torch.Tensor is filled at random
  ---@param param torch.Tensor likewise
  ---@param dparam torch.Tensor
  ---@param minval? number
  ---@param maxval? number
  ---@param perturbation? number
  ---@return number
  function set.testJacobianParameters(module, input, param, dparam, minval, maxval, perturbation)
    scramble(varied(input), minval, maxval)
    scramble(param, minval, maxval)
    local found = set.backward(module, input, param, dparam)
    return gap(found, set.forward(module, input, param, perturbation))
  end

  ---@param module nn.Module
  ---@param input torch.Tensor is filled at random
  ---@param param torch.Tensor likewise
  ---@param minval? number
  ---@param maxval? number
  ---@param perturbation? number
  ---@return number
  function set.testJacobianUpdateParameters(module, input, param, minval, maxval, perturbation)
    scramble(varied(input), minval, maxval)
    scramble(param, minval, maxval)
    local found = set.backwardUpdate(module, input, param)
    return gap(found, set.forwardUpdate(module, input, param, perturbation))
  end

  return set
end

---For inputs of (feature, value) rows.
nn.SparseJacobian = checks(function(input)
  return input:select(2, 2)
end)

local Jacobian = checks(function(input)
  return input
end)
nn.Jacobian = Jacobian

---A diagonal of the Hessian of half the squared output, by the methods of nn.hessian.
---@param module nn.Module
---@param input torch.Tensor
---@param diagHessianParamName string the field to return
---@return torch.Tensor
function Jacobian.backwardDiagHessian(module, input, diagHessianParamName)
  local ones = module:forward(input):clone():fill(1)
  for _, diagonal in ipairs(select(3, module:parameters()) or {}) do
    diagonal:zero()
  end
  module:updateDiagHessianInput(input, ones)
  module:accDiagHessianParameters(input, ones)
  return module[diagHessianParamName]
end

---The same from first derivatives, which suffice for a linear module.
---@param module nn.Module
---@param input torch.Tensor
---@param gradParamName string the field that holds the gradient
---@return torch.Tensor
function Jacobian.linearModuleDiagHessian(module, input, gradParamName)
  local rows = (gradParamName == "gradInput" and input or module[gradParamName]):nElement()
  local jacobian = by_output(module, input, rows, function(unit)
    differentiate(module, input, unit)
    return module[gradParamName]
  end)
  return jacobian:pow(2):sum(2):view(-1):typeAs(input)
end

---@param module nn.Module
---@param input torch.Tensor is filled at random
---@param gradParamName string
---@param diagHessianParamName string
---@param minval? number
---@param maxval? number
---@return number
function Jacobian.testDiagHessian(
  module,
  input,
  gradParamName,
  diagHessianParamName,
  minval,
  maxval
)
  scramble(input, minval, maxval)
  module:initDiagHessianParameters()
  local found = Jacobian.backwardDiagHessian(module, input, diagHessianParamName)
  return gap(found, Jacobian.linearModuleDiagHessian(module, input, gradParamName):viewAs(found))
end

for _, part in ipairs({ "Input", "Weight", "Bias" }) do
  Jacobian["testDiagHessian" .. part] = function(module, input, ...)
    return Jacobian.testDiagHessian(module, input, "grad" .. part, "diagHessian" .. part, ...)
  end
end
