---nn.checkGradients: checks each module by itself, on the input that it gets in the model, so one
---wrong gradient does not make those before it look wrong.
---
---A check takes a random direction v for a tensor and a random gradOutput u. The dot product of v
---with backward's gradient must equal that of u with the output's finite difference along v. That
---costs three passes, whatever the sizes.
local names = require("nn.names")
local options = require("rekindle.options")
local random = require("rekindle.data.random")
local rates = require("nn.rates")
local step = require("nn.debugging.step")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

local CALLER = "nn.checkGradients"
local RULES = { tolerance = { options.positive, 1e-4 } }
local TRIALS = 3

---Step sizes, relative to a tensor's values. The second is for where the first crosses many kinks.
local EPSILONS = { 1e-6, 1e-8 }

---A generous bound on the rounding error of an output, relative to the size of its elements.
local ROUNDING = 1e-14

---@param value any
---@return boolean
local function is_double(value)
  return torch.isTensor(value) and value:type():find("Double") ~= nil and value:dim() > 0
end

---@param tensor torch.Tensor
---@return number
local function rms(tensor)
  return tensor:norm() / math.sqrt(tensor:nElement())
end

---@param value nn.Value
---@return boolean
local function has_nan(value)
  return values.any(value, function(tensor)
    return is_double(tensor) and tensor:ne(tensor):any()
  end)
end

---The double tensors in a value, as one vector on the host; nil if there are none.
---@param value nn.Value
---@return torch.Tensor?
local function as_vector(value)
  local parts = {}
  values.any(value, function(tensor)
    if is_double(tensor) then parts[#parts + 1] = tensor:double():contiguous():view(-1) end
  end)
  return parts[1] and torch.cat(torch.DoubleTensor(), parts, 1)
end

---The inverse of `as_vector`, with zeros in tensors of other types.
---@param vector torch.Tensor
---@param like nn.Value
---@return nn.Value
local function from_vector(vector, like)
  local value, first = values.zeros(nil, like), 1
  values.any(value, function(tensor)
    if not is_double(tensor) then return end
    tensor:copy(vector:narrow(1, first, tensor:nElement()))
    first = first + tensor:nElement()
  end)
  return value
end

---A module and its input, on which every forward pass gives the same result.
---@class nn.GradientCase
---@field module nn.Module
---@field input nn.Value
---@field random rekindle.RNGState

---@param case nn.GradientCase
---@return nn.Value output
---@return nn.Value input the copy that the module was given, which it may have overwritten
local function forward(case)
  local input, state = values.copy(nil, case.input), torch.getRNGState()
  random.set_state(case.random)
  case.module:forget()
  local output = case.module:forward(input)
  torch.setRNGState(state)
  return output, input
end

---The output after a move of some tensors, which then get their values back.
---@param case nn.GradientCase
---@param tensors torch.Tensor[]
---@param directions torch.Tensor[]
---@param epsilon number
---@return torch.Tensor? output nil if the module refuses the move, as it does that of an index
---@return torch.Tensor[] moves of each tensor, which add up where tensors share memory
local function output_after(case, tensors, directions, epsilon)
  local saved, moves = values.copy(nil, tensors), {}
  for i, tensor in ipairs(tensors) do
    tensor:add(epsilon, directions[i])
  end
  for i, tensor in ipairs(tensors) do
    moves[i] = (tensor - saved[i]):div(epsilon)
  end
  local ok, output = pcall(forward, case)
  output = ok and as_vector(output) or nil
  for i, tensor in ipairs(tensors) do
    tensor:copy(saved[i])
  end
  return output, moves
end

---The derivative of an output along a direction.
---@class nn.Difference
---@field derivative torch.Tensor 0 where it is not smooth
---@field smooth torch.Tensor 1 for each element whose two one-sided differences agree, and else 0
---@field noise number the rounding error of an element
---@field moves torch.Tensor[]

---An element at a kink, such as a ReLU's at 0 or a tie in a maximum, has no derivative to check.
---@param case nn.GradientCase
---@param tensors torch.Tensor[]
---@param epsilon number
---@param tolerance number
---@return nn.Difference?
local function difference(case, tensors, epsilon, tolerance)
  local directions = values.map_tensors(tensors, function(tensor)
    local scale = rms(tensor)
    return step.noise_like(tensor):mul(scale > 0 and scale < math.huge and scale or 1)
  end)
  local above, moves = output_after(case, tensors, directions, epsilon)
  local below = output_after(case, tensors, directions, -epsilon)
  local middle = as_vector((forward(case)))
  if
    not (middle and above and below and above:isSameSizeAs(middle) and below:isSameSizeAs(middle))
  then
    return nil
  end
  local derivative, bend = (above - below):div(2 * epsilon), (above + below - middle * 2):abs()
  local is_infinite = bend:lt(math.huge):eq(0)
  derivative:maskedFill(is_infinite, 0)
  -- An output near 0 may be what is left of terms as large as the input.
  local size, input = rms(middle:maskedFill(is_infinite, 0)), as_vector(case.input)
  local input_size = input and rms(input:maskedFill(torch.abs(input):eq(math.huge), 0)) or 0
  local noise = ROUNDING * math.max(size, input_size / 10) / epsilon
  local limit = torch.abs(derivative):add(rms(derivative)):mul(tolerance / 10):add(noise)
  local smooth = bend:div(epsilon):le(limit):double()
  return { derivative = derivative:cmul(smooth), smooth = smooth, noise = noise, moves = moves }
end

---Some tensors that are moved together.
---@class nn.GradientSubject
---@field name string of their gradient
---@field tensors torch.Tensor[]
---@field gradients fun(gradInput: nn.Value): table<integer, any> for each; an empty one is zero

---@param case nn.GradientCase
---@param subject nn.GradientSubject
---@param tolerance number
---@return string? fault
local function try(case, subject, tolerance)
  local found
  for _, epsilon in ipairs(EPSILONS) do
    found = difference(case, subject.tensors, epsilon, tolerance)
    if not found or found.smooth:mean() > 0.25 then break end
  end
  if not found then return nil end
  local u = step.noise_like(found.smooth):cmul(found.smooth)
  local output, input = forward(case)
  case.module:zeroGradParameters()
  local gradInput = case.module:backward(input, from_vector(u, output))

  local actual, scale, seen = 0, torch.cmul(u, found.derivative):norm(), {}
  for i, gradient in pairs(subject.gradients(gradInput)) do
    local view = is_double(gradient)
      and ("%.0f+%.0f"):format(torch.pointer(gradient:storage()), gradient:storageOffset())
    if view and not seen[view] then
      if gradient:nElement() ~= found.moves[i]:nElement() then
        return ("%s has %d elements, not %d"):format(
          subject.name,
          gradient:nElement(),
          found.moves[i]:nElement()
        )
      end
      seen[view], actual = true, actual + gradient:dot(found.moves[i])
    end
  end
  local expected = u:dot(found.derivative)
  if math.abs(actual - expected) <= tolerance * scale + found.noise * u:norm() then return nil end
  -- Where the output has a pole, even a gradOutput of 0 gives NaN.
  local is_finite = math.abs(actual) < math.huge
  if not is_finite and found.smooth:min() == 0 then return nil end
  local message = "along a random direction %s gives %.6g, and finite differences give %.6g"
  return message:format(subject.name, actual, expected)
end

---@param case nn.GradientCase
---@return nn.GradientSubject[] one for each tensor of the input
local function input_subjects(case)
  local subjects = {}
  tree.map_with_path(function(path, tensor)
    if not is_double(tensor) then return end
    local keys = { unpack(path) }
    table.insert(subjects, {
      name = "gradInput" .. (keys[1] and "[" .. table.concat(keys, "][") .. "]" or ""),
      tensors = { tensor },
      gradients = function(gradient)
        for _, key in ipairs(keys) do
          gradient = type(gradient) == "table" and gradient[key] or nil
        end
        return { gradient }
      end,
    })
  end, case.input)
  return subjects
end

---Each parameter of a layer is a subject, and all of a container's are one.
---@param module nn.Module
---@param subjects nn.GradientSubject[] to add to
local function add_parameter_subjects(module, subjects)
  local function listed()
    local weights, gradients = rates.unfrozen_parameters(module)
    return tree.flatten(weights), (tree.flatten(gradients))
  end
  local weights, gradients = listed()
  if not weights[1] or #weights ~= #gradients or not values.any(weights, is_double) then return end
  if module.modules then
    local function all()
      return select(2, listed())
    end
    table.insert(
      subjects,
      { name = "the parameters' gradient", tensors = weights, gradients = all }
    )
    return
  end
  for i, weight in ipairs(weights) do
    local name = rawequal(weight, module.weight) and "gradWeight"
      or rawequal(weight, module.bias) and "gradBias"
      or "the gradient of parameter " .. i
    local function own()
      return { select(2, listed())[i] }
    end
    if is_double(weight) then
      table.insert(subjects, { name = name, tensors = { weight }, gradients = own })
    end
  end
end

---@param case nn.GradientCase
---@param tolerance number
---@return string? fault
local function fault_of(case, tolerance)
  for _, part in ipairs(case.module:listModules()) do
    -- nn.DontCast keeps a part in a type that is too coarse for finite differences.
    if part._type and not part._type:find("Double") then return nil end
  end
  local earlier = as_vector((forward(case)))
  if not earlier or has_nan(case.input) then return nil end
  if has_nan(earlier) then return "its output holds NaN, so it cannot be checked" end
  local output, input = forward(case)
  local change = assert(as_vector(output)):csub(earlier):abs()
  if change:gt(earlier:abs():add(rms(earlier)):mul(EPSILONS[1] * tolerance)):any() then
    return "its output changes from one pass to the next, so it cannot be checked"
  end
  -- A script sets gradInput to nil where it wants none.
  local propagates = case.module:backward(input, values.zeros(nil, output)) or case.module.gradInput
  local subjects = propagates and input_subjects(case) or {}
  add_parameter_subjects(case.module, subjects)
  for _, subject in ipairs(subjects) do
    for _ = 1, TRIALS do
      local fault = try(case, subject, tolerance)
      if fault then return fault end
    end
  end
end

---@param copy nn.Module
---@param input nn.Value
---@param tolerance number
---@return string[] faults
---@return nn.Module? first
local function check_model(copy, input, tolerance)
  local gpu = step.gpu_tensor(copy)
  local double = gpu and "torch.CudaDoubleTensor" or "torch.DoubleTensor"
  local own_type = copy:type()
  if own_type ~= double then copy:type(double) end
  input = values.map_tensors(input, function(tensor)
    local is_converted = tensor:type() == own_type or tensor:type():find("Float")
    return is_converted and tensor:type(double):clone() or tensor:clone()
  end)
  local order, inputs = {}, {}
  step.observe(names.places(copy), {
    before = function(call)
      if inputs[call.place] ~= nil or call.direction ~= "forward" then return end
      order[#order + 1], inputs[call.place] = call.place, values.copy(nil, call.input)
    end,
  }, function()
    copy:forward(input)
  end)

  -- Backward's order, with each container after its modules. One that holds a wrong one is spared.
  local faults, first, is_spared, state = {}, nil, {}, random.get_state(gpu)
  torch.manualSeed(1)
  for i = #order, 1, -1 do
    local place = order[i]
    local case = { module = place.module, input = inputs[place], random = state }
    local ok, fault = true, nil
    if not (is_spared[place] or is_spared[place.module]) then
      ok, fault = pcall(fault_of, case, tolerance)
    end
    if not ok then fault = "it fails: " .. tostring(fault):gsub("\nstack traceback:.*", "") end
    if fault then
      first, is_spared[place.module] = first or place.module, true
      table.insert(faults, names.describe(place) .. ": " .. fault)
    end
    if place.parent and (is_spared[place] or is_spared[place.module]) then
      is_spared[place.parent] = true
    end
  end
  return faults, first
end

---@param model nn.Module
---@param input nn.Value
---@param given? { tolerance: number? }
---@return boolean ok
---@return string? message
---@return nn.Module? module
return function(model, input, given)
  options.expect(CALLER, "the model", model, step.MODULE)
  options.expect(CALLER, "the input", input, step.INPUT)
  local tolerance = options.read(CALLER, given, RULES).tolerance
  local faults, first = step.on_copy(model, function(copy, originals)
    local found, module = check_model(copy, input, tolerance)
    return found, originals[module]
  end)
  if not faults[1] then return true end
  return false, table.concat(faults, "\n"), first
end
