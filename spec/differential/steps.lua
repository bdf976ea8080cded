-- Takes a case through its steps by one route. A case is the code of a `model` and an `input`, a
-- `seed`, and `steps`; each step is a forward and backward pass, after which the weights move.
local nn = require("nn")
local torch = require("torch")
local trees = require("spec.differential.trees")
local vocabulary = require("spec.differential.vocabulary")

local steps = {}

-- The parameters of a model and their gradients, shared ones once.
function steps.parameters(model)
  local all, all_gradients = model:parameters()
  local weights, gradients, seen = {}, {}, {}
  for i, weight in ipairs(all or {}) do
    local place = torch.pointer(weight:storage()) .. "+" .. weight:storageOffset()
    if not seen[place] then
      seen[place] = true
      table.insert(weights, weight)
      -- A container leaves out the sparse gradient of nn.IndexLinear, so none can be paired.
      gradients[#weights] = #all == #all_gradients and all_gradients[i] or nil
    end
  end
  return weights, gradients
end

function steps.input(case, step)
  torch.manualSeed(step.seed)
  return vocabulary.make(case.input, step.batch)
end

-- The model, with running statistics that are not those of a new one.
function steps.build(case, dialect)
  torch.manualSeed(case.seed)
  local model, is_lazy = vocabulary.make(case.model, nil, dialect), false
  model:apply(function(module)
    if module.running_var then
      module.running_mean:uniform(-1, 1)
      module.running_var:uniform(0.5, 2)
    end
    is_lazy = is_lazy or torch.isTypeOf(module, nn.Unsized)
    is_lazy = is_lazy or torch.isTypeOf(module, nn.MapTable) and not module.shared
  end)
  -- Such a model has all its parameters only after a forward pass.
  if is_lazy then model:forward(steps.input(case, case.steps[1])) end
  return model
end

-- The same values with another layout, among NaNs.
local function strided(tensor)
  local sizes, how = tensor:size():totable(), tensor:nElement() % 3
  if #sizes == 0 then return tensor end
  if how == 0 then return tensor:transpose(1, #sizes):clone():transpose(1, #sizes) end
  table.insert(sizes, how == 1 and 1 or #sizes + 1, 2)
  local room = tensor.new(unpack(sizes)):fill(trees.is_real(tensor) and 0 / 0 or 0)
  return room:select(how == 1 and 1 or #sizes, 2):copy(tensor)
end

-- A copy of a value as the route hands it to the model.
local function handed(value, route)
  return trees.map(value, function(tensor)
    local copy = route.float and trees.is_real(tensor) and tensor:float():clone() or tensor:clone()
    return route.strided and strided(copy) or copy
  end)
end

function steps.gradient(output, step)
  torch.manualSeed(step.seed + 1)
  return trees.noise(output)
end

-- What a script may do between forward and backward. Each returns the input for backward.
steps.twists = {
  ["a switch of mode"] = function(model, step, input)
    model[step.train and "evaluate" or "training"](model)
    return input
  end,
  ["freezing"] = function(model, _, input)
    vocabulary.freeze(model)
    return input
  end,
  ["another forward"] = function(model, _, _, remake)
    local other = remake()
    trees.each(other, function(tensor)
      -- Whole numbers, which may be positions, stay as they are.
      if trees.is_real(tensor) then tensor:add(-0.1, torch.frac(tensor)) end
    end)
    model:forward(other)
    return remake()
  end,
}

-- Returns the output, the gradient of the input and those of the parameters.
local function ordinary_pass(model, step, given, route)
  local function remake()
    return handed(given, route)
  end
  local input = remake()
  local output = trees.copy(model:forward(input))
  if step.forward_only then return output end
  local gradOutput = handed(steps.gradient(output, step), route)
  if step.twist and not route.plain then
    input = steps.twists[step.twist](model, step, input, remake)
  end
  local before = trees.copy({ remake(), gradOutput })
  local gradInput = (route.backward or model.backward)(model, input, gradOutput, step.scale)
  if not step.in_place and trees.gap({ input, gradOutput }, before) > 0 then
    error("the input or gradOutput was overwritten", 0)
  end
  return output, gradInput, select(2, steps.parameters(model))
end

-- The gradients of the real tensors of `value`, as a list. One that is missing or empty is zero.
local function gradients_of(value, gradient)
  local list = {}
  trees.each(value, function(tensor, own)
    if not trees.is_real(tensor) then return end
    table.insert(list, torch.isTensor(own) and own:dim() > 0 and own:clone() or tensor * 0)
  end, gradient)
  return list
end

function steps.take(model, step, input, route)
  model[step.train and "training" or "evaluate"](model)
  model:zeroGradParameters()
  torch.manualSeed(step.seed + 2)
  local output, gradInput, gradients = (route.pass or ordinary_pass)(model, step, input, route)
  if type(output) == "number" then output = torch.Tensor({ output }) end
  if step.forward_only then return { output = output } end
  local is_frozen = route.plain and step.twist == "freezing"
  return {
    output = output,
    gradInput = gradients_of(input, gradInput),
    gradParameters = gradients_of(steps.parameters(model), not is_frozen and gradients),
  }
end

-- Moves the weights, as training does between steps, and returns the step's input.
function steps.advance(case, model, step)
  local input, weights = steps.input(case, step), steps.parameters(model)
  trees.add(weights, 0.1, trees.noise(weights))
  return input, weights
end

-- A layer's forward method that shakes its output. It has no upvalues, so that it can be cloned.
local function shaken_output(self, input)
  local tools = require("spec.differential.trees")
  self.output = tools.shake(tools.copy(getmetatable(self).updateOutput(self, input)), self.jitter)
  return self.output
end

-- The results of each step, and the model. With `jitter`, every value is shaken by that fraction.
function steps.run(case, route, jitter)
  local model, results = steps.build(case, route.dialect), {}
  model = route.prepare and route.prepare(model) or model
  for _, module in ipairs(jitter and model:listModules() or {}) do
    if not (module.modules or rawget(module, "updateOutput")) then
      module.updateOutput, module.jitter = shaken_output, jitter
    end
  end
  for i, step in ipairs(case.steps) do
    model = route.renew and route.renew(model) or model
    local input, weights = steps.advance(case, model, step)
    if jitter then trees.shake({ input, weights }, jitter) end
    results[i] = steps.take(model, step, input, route)
  end
  return results, model
end

return steps
