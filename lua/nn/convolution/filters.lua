---What the classes with a weight of filters and a bias have in common.
local check = require("nn.check")
local draw = require("nn.draw")
local parameters = require("nn.parameters")
local torch = require("torch")
local window = require("nn.convolution.window")

local filters = {}

---Gives a module its parameters and their gradients, and draws them.
---@param module table
---@param weight_sizes integer[]
---@param bias_sizes integer[]
function filters.create(module, weight_sizes, bias_sizes)
  module.weight, module.gradWeight = parameters.new(module, unpack(weight_sizes))
  module.bias, module.gradBias = parameters.new(module, unpack(bias_sizes))
  module:reset()
end

---Sets `groups`, and returns how many planes each filter then has.
---@param module table
---@param groups integer
---@param planes integer in all groups
---@return integer
function filters.split(module, groups, planes)
  local divides = check.number(module, "groups", groups) >= 1
    and groups % 1 + module.nInputPlane % groups + module.nOutputPlane % groups == 0
  module.groups = check.that(module, divides, "groups that divide both counts of planes", groups)
  return planes / groups
end

---Adds `reset` and `noBias` to a class.
---@param class table
---@param fan_in fun(module: table): number how many inputs an output element reads
function filters.initialized_by(class, fan_in)
  function class:reset(deviation)
    draw(self.weight, deviation, fan_in(self))
    if self.bias then draw(self.bias, deviation, fan_in(self)) end
  end

  function class:noBias()
    self.bias, self.gradBias = nil, nil
    return self
  end
end

---@param module table
---@return number
function filters.window_fan_in(module)
  return module.nInputPlane * module.kW * module.kH * (module.kT or 1)
end

---An `__upgrade`: one `padding` served both axes. It overrides the newer fields, but only once.
---@param module table
function filters.split_padding(module)
  local padding = module.padding
  if not padding or padding == module._appliedPadding then return end
  module.padW, module.padH, module._appliedPadding = padding, padding, padding
end

---For an `__upgrade`: replaces a weight of several dimensions, and its gradient.
---@param module table
---@param change fun(tensor: torch.Tensor): torch.Tensor
function filters.change_weight(module, change)
  for _, field in ipairs({ "weight", "gradWeight" }) do
    local tensor = module[field]
    if torch.isTensor(tensor) and tensor:dim() > 1 then module[field] = change(tensor) end
  end
end

---The printed form of a layer from planes to planes.
---@param module table
---@param axes string[]
---@param details? string in place of the window's description
---@return string
function filters.describe(module, axes, details)
  details = details or window.describe(module, axes)
  return ("%s(%d -> %d, %s)"):format(
    torch.type(module),
    module.nInputPlane,
    module.nOutputPlane,
    details
  )
end

---@param module table
---@return string
function filters.describe_spatial(module)
  return filters.describe(module, window.SPATIAL) .. (module.bias and "" or " without bias")
end

return filters
