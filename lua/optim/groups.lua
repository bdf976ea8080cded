-- The setting `parameterGroups`: other settings for the parameters that have certain names. The
-- vector is cut where the groups change, and the method takes its usual step on each part.
local options = require("rekindle.options")
local parameters = require("nn.parameters")
local rates = require("nn.rates")
local selection = require("nn.selection")
local torch = require("torch")

local groups = {}

---Consecutive elements of the vector that belong to the same groups.
---@class optim.GroupPart
---@field first integer
---@field count integer
---@field members integer[] the positions of those groups

---Settings that describe the whole vector, and so cannot be a group's.
local OF_WHOLE = options.names("parameterGroups learningRates weightDecays")

---The parts that were last found for a vector, and the names that they were found from.
---@type table<torch.Tensor, { parts: optim.GroupPart[], selectors: string }?>
local cache = setmetatable({}, { __mode = "k" })

---Checks the groups, and returns a text that changes whenever their selectors do.
---@param call optim.Call
---@param list any
---@return string
local function check_groups(call, list)
  local words = {}
  if torch.type(list) ~= "table" or next(list) and not list[1] then
    call:fail('parameterGroups must be a list, as in { { "bias", weightDecay = 0 } }')
  end
  for i, group in ipairs(list) do
    if torch.type(group) ~= "table" or group[1] == nil then
      call:fail('parameter group %d must start with names, as { "bias", weightDecay = 0 } does', i)
    end
    for key in pairs(group) do
      if type(key) ~= "number" and (not call.defaults[key] or OF_WHOLE[key]) then
        call:fail("parameter group %d cannot set '%s'", i, tostring(key))
      end
    end
    for _, selector in ipairs(group) do
      words[#words + 1] = ("%d %p"):format(i, selector)
      if type(selector) == "string" then words[#words] = i .. " " .. selector end
    end
  end
  return table.concat(words, "\n")
end

---@param call optim.Call
---@param list table[]
---@return optim.GroupPart[] parts that cover the vector, in order
local function find_parts(call, list)
  local x, model = call.x, rates.model_of(call.x)
  if not (model and x:dim() == 1 and x:isContiguous()) then
    call:fail("parameterGroups needs the vector from getParameters of a model that still exists")
  end
  ---@cast model nn.Module
  local chosen, members_at, starts = {}, { {} }, { 1 }
  for i, group in ipairs(list) do
    chosen[i] = selection.of("optim." .. call.name, model, group)
  end
  for _, weight in ipairs(model:parameters() or {}) do
    local is_inside = weight:dim() > 0
      and torch.pointer(weight:storage()) == torch.pointer(x:storage())
    local first, members = weight:storageOffset() - x:storageOffset() + 1, {}
    if is_inside and first <= x:nElement() and first + weight:nElement() > 1 then
      for i in ipairs(list) do
        members[#members + 1] = chosen[i][parameters.identity(weight)] and i or nil
      end
      starts[#starts + 1], members_at[math.max(first, 1)] = math.max(first, 1), members
    end
  end
  table.sort(starts)
  local parts = {}
  for _, first in ipairs(starts) do
    local last, members = parts[#parts], members_at[first]
    if not last or table.concat(last.members, " ") ~= table.concat(members, " ") then
      if last then last.count = first - last.first end
      parts[#parts + 1] = { first = first, count = x:nElement() - first + 1, members = members }
    end
  end
  return parts
end

---The state of each part. State that was gathered for other parts would be lost, so it is refused.
---@param call optim.Call
---@param parts optim.GroupPart[]
---@return table[]
local function states_for(call, parts)
  local state = call.state
  local fits = state.groupStates and #state.groupStates == #parts
    or not (state.groupStates or state.t or state.evalCounter)
  for i, part in ipairs(fits and parts or {}) do
    state.groupStates = state.groupStates or {}
    state.groupStates[i] = state.groupStates[i] or { first = part.first }
    fits = fits and state.groupStates[i].first == part.first
  end
  if not fits then call:fail("the state is of other parameterGroups: start a new one") end
  return state.groupStates
end

---Evaluates the objective once, and steps each part with its own settings.
---@param call optim.Call
---@param step fun(opfunc: function, x: torch.Tensor, config: table, state: table)
---@return torch.Tensor x
---@return number[] values
function groups.step(call, step)
  local list, x = call:setting("parameterGroups") or {}, call.x
  local selectors = check_groups(call, list)
  if not (cache[x] and cache[x].selectors == selectors) then
    cache[x] = { parts = find_parts(call, list), selectors = selectors }
  end
  if call.decays then call:fail("give weightDecays or parameterGroups, not both") end
  local parts = cache[x].parts
  local states = states_for(call, parts)
  local value, gradient = call:evaluate()
  for i, part in ipairs(parts) do
    local config = {}
    for key in pairs(call.defaults) do
      if not OF_WHOLE[key] then config[key] = call:setting(key) end
      for _, member in ipairs(part.members) do
        if list[member][key] ~= nil then config[key] = list[member][key] end
      end
    end
    step(function()
      return value, gradient:view(-1):narrow(1, part.first, part.count)
    end, x:narrow(1, part.first, part.count), config, states[i])
  end
  return x, { value }
end

return groups
