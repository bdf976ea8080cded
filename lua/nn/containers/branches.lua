---What the containers whose modules run side by side have in common.
local classes = require("torch.class")
local intercept = require("nn.intercept")
local names = require("nn.names")
local native = require("nn.native")
local overrides = require("nn.overrides")
local passes = require("nn.passes")
local values = require("nn.values")

local branches = {}

---@class nn.Routing how a container's input and gradOutput reach its modules
---@field prepare fun(self: any, input: any, gradOutput: any): integer? checks them; says how many
---modules take part, if not all do
---@field operands fun(self: any, i: integer, input: any, gradOutput: any): any, any
---@field collect? fun(self: any, i: integer, gradient: nn.Value, input: nn.Value) by default, sums
---@field fused? boolean whether `backward` finishes with each module before it starts the next

---Whether a module's backward only hands its gradOutput on, so that the gradient of the module
---before it needs no copy. Any other might overwrite that, since scripts share such memory.
---@param module table
---@return boolean
local function is_shortcut(module)
  local class = classes.find("nn.Identity") --[[@as table]]
  return not (
    overrides.one(module, "updateGradInput", class)
    or overrides.one(module, "accGradParameters", class)
    or overrides.one(module, "backward", class)
  )
end

---Whether a module's forward only hands its input on, unobserved, so that the call can be saved.
---@param module table
---@return boolean
function branches.is_identity(module)
  local class = classes.find("nn.Identity") --[[@as table]]
  return not (overrides.one(module, "updateOutput", class) or intercept.is_observed(module))
end

---Gives a class that has its `updateOutput` the backward methods.
---@param class table
---@param routing nn.Routing
function branches.define_backward(class, routing)
  local prepare, operands, collect = routing.prepare, routing.operands, routing.collect

  ---@param self nn.Container
  ---@param method string
  ---@param returns boolean whether the method returns a gradient
  ---@param input nn.Value
  ---@param gradOutput nn.Value
  ---@param factor? number
  ---@return nn.Value
  local function run(self, method, returns, input, gradOutput, factor)
    local modules, merge = passes.claimed(self), values.copy
    local sums = returns and not collect
    local is_apart = native.keep(gradOutput, self.gradInput) -- Its parts may share memory.
    if sums and not is_apart then self.gradInput = values.apart(self.gradInput, gradOutput) end
    local count = prepare(self, input, gradOutput) or #modules
    local is_residual = sums and count == 2 and is_shortcut(modules[2])
    local first
    for i = 1, count do
      local source, part = operands(self, i, input, gradOutput)
      local gradient = part
      if is_residual and i == 2 and not intercept.is_observed(modules[i]) then
        modules[i].gradInput = part
      else
        gradient = self:rethrowErrors(modules[i], i, method, source, part, factor)
      end
      if returns and collect then
        collect(self, i, gradient, input)
      elseif is_residual and i == 1 then
        first = gradient
      elseif first then
        self.gradInput = values.sum(self.gradInput, first, gradient)
      elseif returns and gradient then
        self.gradInput, merge = merge(self.gradInput, gradient), values.add
      end
    end
    return self.gradInput
  end

  class.updateGradInput = function(self, input, gradOutput)
    return run(self, "updateGradInput", true, input, gradOutput)
  end
  class.accGradParameters = function(self, input, gradOutput, scale)
    run(self, "accGradParameters", false, input, gradOutput, scale or 1)
  end
  class.accUpdateGradParameters = function(self, input, gradOutput, lr)
    run(self, "accUpdateGradParameters", false, input, gradOutput, lr)
  end
  class.__backward_parameters = function(self, input, gradOutput, scale)
    run(self, "backwardParameters", false, input, gradOutput, scale)
  end
  if routing.fused then
    class.backward = function(self, input, gradOutput, scale)
      passes.prepare_backward(self, input)
      return run(self, "backward", true, input, gradOutput, scale or 1)
    end
  end
  passes.track(class)
end

---Lowers each module on the whole input or, if there are `items`, on its own one.
---@param graph nn.Graph
---@param modules nn.Module[]
---@param input nn.GraphValue
---@param items? nn.GraphValue[]
---@return nn.GraphValue[]
function branches.lower(graph, modules, input, items)
  local outputs = {}
  for i = 1, #(items or modules) do
    outputs[i] = graph:call(modules[i], items and items[i] or input)
  end
  return outputs
end

---The printed form, a tree.
---@param container nn.Container
---@return string
function branches.describe(container)
  local lines = { container.__typename .. " {", "  input" }
  for i, module in ipairs(container.modules) do
    local stem = i < #container.modules and "    |" or "     "
    local text = tostring(module):gsub("\n", "\n" .. stem .. "    ")
    table.insert(lines, ("%s`-> (%d)%s: %s"):format(stem, i, names.quoted(module), text))
  end
  return table.concat(lines, "\n") .. "\n     ... -> output\n}"
end

return branches
