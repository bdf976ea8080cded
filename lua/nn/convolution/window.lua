---The settings of a sliding window. Each is one field per axis: kW and kH, dW and dH, and so on.
local arguments = require("nn.arguments")
local check = require("nn.check")

local window = {}

---The axes, in the order in which constructors take them.
window.TEMPORAL, window.SPATIAL, window.VOLUMETRIC = { "W" }, { "W", "H" }, { "T", "W", "H" }

---@class nn.WindowSetting
---@field [1] string the prefix of its fields
---@field default? number|string a number, or the prefix of the setting to follow
---@field repeats? boolean whether an axis left out follows the one before it

---Sets a module's fields from a constructor's arguments.
---@param module table
---@param axes string[]
---@param settings nn.WindowSetting[]
---@param ... number? for each setting, one for each axis
function window.assign(module, axes, settings, ...)
  for s, setting in ipairs(settings) do
    local default = setting.default
    for a, axis in ipairs(axes) do
      local field, given = setting[1] .. axis, select((s - 1) * #axes + a, ...)
      local value = given or (type(default) == "string" and module[default .. axis] or default)
      module[field] = check.number(module, field, tonumber(value) or value)
      if setting.repeats then default = value end
    end
  end
  local last = settings[#settings][1] .. axes[#axes]
  arguments.expect_end(module, last, select(#settings * #axes + 1, ...))
end

---One setting's values, as "3x3" or "1,1". As in Torch7, only a padding shows a fraction.
---@param module table
---@param axes string[]
---@param prefix string
---@param separator string
---@return string
function window.text(module, axes, prefix, separator)
  local values, format = {}, prefix == "pad" and "%.14g" or "%d"
  for a, axis in ipairs(axes) do
    values[a] = format:format(module[prefix .. axis] or 0)
  end
  return table.concat(values, separator)
end

---@param module table
---@param axes string[]
---@param prefix string
---@param usual number
---@return boolean
local function differs(module, axes, prefix, usual)
  for _, axis in ipairs(axes) do
    if (module[prefix .. axis] or usual) ~= usual then return true end
  end
  return false
end

---The window as a module prints it: its size, then the settings that say something.
---@param module table
---@param axes string[]
---@param always_steps? boolean
---@return string
function window.describe(module, axes, always_steps)
  local padded = differs(module, axes, "pad", 0)
  local parts = { window.text(module, axes, "k", "x") }
  local function show(prefix, wanted)
    if wanted then parts[#parts + 1] = window.text(module, axes, prefix, ",") end
  end
  show("d", always_steps or padded or differs(module, axes, "d", 1))
  show("pad", padded)
  show("adj", differs(module, axes, "adj", 0))
  show("dilation", module.dilationW)
  return table.concat(parts, ", ")
end

---Fails unless `input` is a tensor of one sample, or a batch of them.
---@param module table
---@param input any
---@param sample_dims integer
---@param channels? integer what the first size of a sample must be
---@return boolean batched
function window.check_input(module, input, sample_dims, channels)
  local extra = check.tensor(module, input):dim() - sample_dims
  local expected = ("a %dD or %dD input"):format(sample_dims, sample_dims + 1)
  check.that(module, extra == 0 or extra == 1, expected, input)
  if channels then
    check.that(module, input:size(1 + extra) == channels, channels .. " input channels", input)
  end
  return extra == 1
end

return window
