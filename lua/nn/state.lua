---Names for a model's parameters and buffers, and loading by those names. A name is a path such as
---`encoder.2.weight`: each module on the way adds its own name or else its position, from 1.
local check = require("nn.check")
local expect_known = require("rekindle.options").expect_known
local describe = require("nn.describe")
local nn = require("nn.package")
local torch = require("torch")

---@class nn.Module
local Module = nn.Module

---These change how a model runs and not what it is, so they leave its names alone.
local WRAPPERS = { ["nn.Compiled"] = true, ["nn.DataParallelTable"] = true, ["nn.GPU"] = true }

---@alias nn.StateDict table<string, torch.Tensor>

---@class nn.StateWalk
---@field tensors nn.StateDict
---@field buffers table<string, true> which of those names are not parameters
---@field views table<string, true> of all that has a name
---@field seen table<nn.Module, true>

---Equal for tensors that show the same elements in the same way.
---@param tensor torch.Tensor
---@return string
local function view_of(tensor)
  if tensor:dim() == 0 then return ("%.0f"):format(torch.pointer(tensor)) end
  return ("%.0f+%.0f %s/%s"):format(
    torch.pointer(tensor:storage()),
    tensor:storageOffset(),
    describe.value(tensor),
    table.concat(tensor:stride():totable(), "x")
  )
end

---@param fields table
---@return string[]
local function sorted_names(fields)
  local names = {}
  for key in pairs(fields) do
    if type(key) == "string" then names[#names + 1] = key end
  end
  table.sort(names)
  return names
end

---What a module's fields hold, and then the items of those that are lists, in a fixed order.
---@param module nn.Module
---@return { name: string, value: any }[]
local function members_of(module)
  local members, names = {}, sorted_names(module)
  for _, name in ipairs(names) do
    table.insert(members, { name = name, value = module[name] })
  end
  for _, name in ipairs(names) do
    for i, item in ipairs(torch.type(module[name]) == "table" and module[name] or {}) do
      table.insert(members, { name = name .. "." .. i, value = item })
    end
  end
  return members
end

---@param module nn.Module
---@return torch.Tensor[] weights
---@return torch.Tensor[] gradients
local function parameters_of(module)
  return nn.Container.parameters({ modules = { module } })
end

---@param walk nn.StateWalk
---@param name string
---@param tensor torch.Tensor
local function record(walk, name, tensor)
  local view, earlier = view_of(tensor), walk.tensors[name]
  if earlier and view_of(earlier) ~= view then
    error(("two tensors are named '%s': give their modules different names"):format(name), 0)
  end
  walk.tensors[name], walk.views[view] = tensor, true
end

---Whether a module in a field is more than another way to reach what has been named.
---@param walk nn.StateWalk
---@param value any
---@return boolean
local function is_new_module(walk, value)
  if not torch.isTypeOf(value, "nn.Module") or walk.seen[value] then return false end
  local weights = parameters_of(value)
  for _, weight in ipairs(weights) do
    if not walk.views[view_of(weight)] then return true end
  end
  return #weights == 0
end

---@param members { name: string, value: any }[]
---@param tensor torch.Tensor
---@return string?
local function field_of(members, tensor)
  local found
  for _, member in ipairs(members) do
    if rawequal(member.value, tensor) then
      if member.name == "weight" or member.name == "bias" then return member.name end
      found = found or member.name
    end
  end
  return found
end

---@param module nn.Module
---@return string?
local function name_of(module)
  local wrapped = WRAPPERS[torch.type(module)] and module.modules[1]
  return module._name or wrapped and name_of(wrapped)
end

---@param walk nn.StateWalk
---@param module nn.Module
---@param prefix string
local function visit(walk, module, prefix)
  walk.seen[module] = true
  for position, inner in ipairs(module.modules or {}) do
    local step = WRAPPERS[torch.type(module)] and "" or (name_of(inner) or position) .. "."
    visit(walk, inner, prefix .. step)
  end
  local members, weights = members_of(module), parameters_of(module)
  for _, member in ipairs(members) do
    if is_new_module(walk, member.value) then
      visit(walk, member.value, prefix .. (name_of(member.value) or member.name) .. ".")
    end
  end
  for i, weight in ipairs(weights) do
    local is_named = walk.views[view_of(weight)]
    local field = not (is_named and module.modules) and field_of(members, weight)
    if field or not is_named then record(walk, prefix .. (field or ("parameter" .. i)), weight) end
  end

  for _, member in ipairs(members) do
    local field = member.name
    -- Scripts freeze a layer by making its `parameters` return nothing.
    local is_frozen = #weights == 0 and (field == "weight" or field == "bias")
    local is_buffer = field:find("^running[^.]*$") or module._buffers and module._buffers[field]
    if (is_buffer or is_frozen) and torch.isTensor(member.value) then
      record(walk, prefix .. field, member.value)
      walk.buffers[prefix .. field] = true
    end
  end
end

---@param module nn.Module
---@return nn.StateWalk
local function walk_of(module)
  local walk = { tensors = {}, buffers = {}, views = {}, seen = {} }
  visit(walk, module, "")
  return walk
end

---Gives this module a name that stands for its position in the names of its tensors.
---@param name? string may hold dots; nil removes it
---@return nn.Module self
function Module:setName(name)
  local is_name = name == nil or type(name) == "string" and name ~= ""
  self._name = check.that(self, is_name, "a string as the name", name)
  return self
end

---Makes the tensor in a field part of the state, although it is not learned. Those in fields whose
---names start with "running" always are.
---@param field string
---@return nn.Module self
function Module:registerBuffer(field)
  local holds_tensor = type(field) == "string" and torch.isTensor(self[field])
  check.that(self, holds_tensor, "the name of a field that holds a tensor", field)
  self._buffers = self._buffers or {}
  self._buffers[field] = true
  return self
end

---The parameters and buffers by name: the tensors themselves, not copies.
---@return nn.StateDict
function Module:stateDict()
  return walk_of(self).tensors
end

---What `parameters` gives, by name.
---@return nn.StateDict weights
---@return nn.StateDict gradients
function Module:namedParameters()
  local listed, listed_gradients = parameters_of(self)
  local positions, weights, gradients = {}, {}, {}
  for i, weight in ipairs(listed) do
    positions[weight], positions[view_of(weight)] = i, i
  end
  for name, tensor in pairs(self:stateDict()) do
    local position = positions[tensor] or positions[view_of(tensor)]
    if position then
      weights[name], gradients[name] = tensor, listed_gradients[position]
    end
  end
  return weights, gradients
end

---The part of `stateDict` that is not learned.
---@return nn.StateDict
function Module:namedBuffers()
  local walk, buffers = walk_of(self), {}
  for name in pairs(walk.buffers) do
    buffers[name] = walk.tensors[name]
  end
  return buffers
end

-- Loading

---Lists of names, in order.
---@class nn.LoadReport
---@field missing string[] in the model, but not given
---@field misshapen string[] given with other sizes
---@field unexpected string[] given, but not in the model
---@field conflicting string[] shared with an earlier name, and given other values

---@class nn.LoadOptions
---@field partial? boolean load what fits, instead of raising an error
---@field ignore? string[] Lua patterns for names to leave out, on both sides

---@param value any
---@return string
local function sizes_text(value)
  return torch.isTensor(value) and describe.value(value) or "a " .. torch.type(value)
end

---@param a torch.Tensor
---@param b torch.Tensor
---@return boolean
local function same_values(a, b)
  if view_of(a) == view_of(b) then return true end
  a, b = a:double(), b:double()
  return a:ne(b):cmul(a:eq(a):cmax(b:eq(b))):sum() == 0
end

---@param tensors table
---@param patterns string[]
---@return string[]
local function names_without(tensors, patterns)
  local names = {}
  for _, name in ipairs(sorted_names(tensors)) do
    local is_ignored = false
    for _, pattern in ipairs(patterns) do
      is_ignored = is_ignored or name:find(pattern) ~= nil
    end
    if not is_ignored then names[#names + 1] = name end
  end
  return names
end

---@param own nn.StateDict
---@param given nn.StateDict
---@param ignore string[]
---@return table<string, string> sources for each view to be filled, the name that fills it
---@return nn.LoadReport report
---@return string[] faults the report in words
local function match(own, given, ignore)
  local report = { missing = {}, misshapen = {}, unexpected = {}, conflicting = {} }
  local sources, faults, names = {}, {}, names_without(own, ignore)

  ---@param kind string
  ---@param name string
  ---@param detail string
  local function note(kind, name, detail)
    table.insert(report[kind], name)
    table.insert(faults, ("%s: %s (%s)"):format(kind, name, detail))
  end

  for _, name in ipairs(names) do
    local view, wanted, found = view_of(own[name]), sizes_text(own[name]), sizes_text(given[name])
    if found == wanted then
      sources[view] = sources[view] or name
      if not same_values(given[sources[view]], given[name]) then
        note("conflicting", name, ("shared with %s, but given other values"):format(sources[view]))
      end
    elseif given[name] ~= nil then
      note("misshapen", name, ("the model's is %s, the given one %s"):format(wanted, found))
    end
  end
  for _, name in ipairs(names) do
    if given[name] == nil and not sources[view_of(own[name])] then
      note("missing", name, sizes_text(own[name]))
    end
  end
  for _, name in ipairs(names_without(given, ignore)) do
    -- PyTorch's batch normalisation saves a counter that has no use here.
    if not own[name] and not name:find("%f[%w_]num_batches_tracked$") then
      note("unexpected", name, sizes_text(given[name]))
    end
  end
  return sources, report, faults
end

---Copies tensors into the parameters and buffers of the same names, which keep their types, devices
---and sharing. If any is missing, misshapen or unexpected, the error lists them all and nothing is
---changed. One name is enough for a shared tensor.
---@param tensors nn.StateDict
---@param options? nn.LoadOptions
---@return nn.LoadReport
function Module:loadStateDict(tensors, options)
  local is_named = torch.type(tensors) == "table" and #tensors == 0
  check.that(self, is_named, "a table of tensors by name", tensors)
  options = check.list(self, options or {}, "the options")
  expect_known("loadStateDict", options, { partial = true, ignore = true })
  local own = self:stateDict()
  local sources, report, faults =
    match(own, tensors, check.list(self, options.ignore or {}, "ignore"))
  if #faults > 0 and not options.partial then
    check.fail(self, "the tensors do not fit the model:\n  %s", table.concat(faults, "\n  "))
  end

  -- A source that lies in the model itself could be overwritten before it is read.
  local storages, copies = {}, {}
  for _, tensor in pairs(own) do
    if tensor:dim() > 0 then storages[torch.pointer(tensor:storage())] = true end
  end
  for _, name in pairs(sources) do
    local source = tensors[name]
    if source:dim() > 0 then
      copies[name] = storages[torch.pointer(source:storage())] and source:clone() or source
    end
  end
  for _, name in ipairs(sorted_names(copies)) do
    own[name]:copy(copies[name])
  end
  return report
end

return {
  ---Whether a module only changes how its one child runs.
  ---@param module table
  ---@return boolean
  is_wrapper = function(module)
    return WRAPPERS[torch.type(module)] or false
  end,
}
