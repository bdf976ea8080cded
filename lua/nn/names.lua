---The names of a model's modules, and the paths that they form, such as `encoder.2`.
---
---`setName` names a module wherever it is. A graph names one of its places with a label, which is
---free text. Both serve drawings, messages, `get` and the keys of `stateDict`. Where a module has
---both, the label is shown, and paths hold the name. A flat DAG keeps in `_paths` the path that
---each module had in its model. Its other modules go by "#" and their position.
local sorted_keys = require("torch.support.sorted_keys")
local spelling = require("torch.support.spelling")
local torch = require("torch")
local traits = require("nn.traits")
local valid_utf8 = require("torch.support.valid_utf8")

local names = {}

local MOST_SUGGESTIONS = 8
local NONE = {}

---Whether a module only changes how its one child runs, and so adds nothing to a path.
---@param module table
---@return boolean
function names.is_wrapper(module)
  return traits.own(module, "__is_wrapper") or false
end

---The name that `setName` gave a module, or the module that it wraps.
---@param module table
---@return string?
function names.of(module)
  local takes_name = names.is_wrapper(module) and not module.__is_reuse
  return module._name or takes_name and names.of(module.modules[1]) or nil
end

---The labels that a container has given its modules, by position.
---@param container table
---@return table<integer, string?>
function names.labels(container)
  return container._moduleLabels and container:_moduleLabels() or NONE
end

---The text to put after a module's position in a message: ` "stem"`, or nothing.
---@param module table
---@param label? string
---@return string
function names.quoted(module, label)
  label = label or names.of(module)
  return label and ' "' .. label .. '"' or ""
end

---Whether a label is fit for a key in a file, and cannot be mistaken for a position.
---@param label string
---@return boolean
local function fits_path(label)
  return not (label .. "."):find("^%d*%.") and not label:find("%c") and valid_utf8(label) == label
end

---What a module without a name adds to a path.
---@param container table
---@param position integer
---@return string
local function nameless_step(container, position)
  local paths = container._paths
  return paths and (paths[position] or ("#" .. position)) or tostring(position)
end

---What each of a container's modules adds to a path: its name, or else a label that no other
---module there has, or else its position.
---@param container table
---@return string[]
function names.steps(container)
  local labels, steps, uses = names.labels(container), {}, {}
  for position, module in ipairs(container.modules or NONE) do
    local name = names.of(module) or labels[position]
    if name then uses[name] = (uses[name] or 0) + 1 end
  end
  for position, module in ipairs(container.modules or NONE) do
    local label = labels[position]
    local is_usable = label and uses[label] == 1 and fits_path(label)
    steps[position] = (container._paths or NONE)[position]
      or names.of(module)
      or is_usable and label
      or nameless_step(container, position)
  end
  return steps
end

---One place of a module in a model.
---@class nn.Place
---@field module table
---@field parent? nn.Place none for the model itself
---@field depth integer 0 for the model itself
---@field name? string its label, or else its name
---@field path string such as "encoder.2"; "" for the model itself
---@field positions string the same place by positions alone, such as "1.2"

---@param path string
---@param step string|integer
---@return string
local function extend(path, step)
  return path == "" and tostring(step) or path .. "." .. step
end

---The model and every place in it, depth first.
---@param model table
---@return nn.Place[]
function names.places(model)
  local places = {}
  ---@param place nn.Place
  local function visit(place)
    places[#places + 1] = place
    local container = place.module
    if not container.modules then return end
    local labels, steps = names.labels(container), names.steps(container)
    local wraps = names.is_wrapper(container)
    for position, module in ipairs(container.modules) do
      visit({
        module = module,
        parent = place,
        depth = place.depth + 1,
        name = labels[position] or names.of(module),
        path = wraps and place.path or extend(place.path, steps[position]),
        positions = wraps and place.positions or extend(place.positions, position),
      })
    end
  end
  visit({ module = model, depth = 0, name = names.of(model), path = "", positions = "" })
  return places
end

---A place as `module 1.2 "encoder.stem" (nn.Linear)`.
---@param place nn.Place
---@return string
function names.describe(place)
  local name = place.path ~= place.positions and place.path or place.name
  return ("%s%s (%s)"):format(
    place.positions == "" and "the model" or "module " .. place.positions,
    name and ' "' .. name .. '"' or "",
    torch.type(place.module)
  )
end

-- Lookup

---Adds the modules that `path` leads to from a container to `found`, as keys.
---@param container table
---@param path string
---@param skips boolean whether the path may leave out containers that have no name
---@param found table<table, true>
---@param among? table<integer, any> the positions to look at; all by default
local function search(container, path, skips, found, among)
  if names.is_wrapper(container) then return search(container.modules[1], path, skips, found) end
  local labels = names.labels(container)
  for position in pairs(among or container.modules or NONE) do
    local module = container.modules[position]
    local name, label = names.of(module), labels[position]
    for _, step in pairs({ nameless_step(container, position), name, label }) do
      if path == step then
        found[module] = true
      elseif path:sub(1, #step + 1) == step .. "." then
        search(module, path:sub(#step + 2), skips, found)
      end
    end
    if skips and not (name or label or path:find("^%d")) then search(module, path, skips, found) end
  end
end

---The module that a path leads to through some positions of a container, if there is just one.
---@param container table
---@param path string
---@param among table<integer, any>
---@return table?
function names.find_among(container, path, among)
  local found = {}
  search(container, path, false, found, among)
  if not next(found) then search(container, path, true, found, among) end
  local module = next(found)
  return module and not next(found, module) and module or nil
end

---@param paths string[]
---@return string
local function listed(paths)
  local shown = '"' .. table.concat(paths, '", "', 1, math.min(#paths, MOST_SUGGESTIONS)) .. '"'
  return shown .. (#paths > MOST_SUGGESTIONS and (", ... (%d in all)"):format(#paths) or "")
end

---What to tell a caller who has asked for a path that the model lacks.
---@param model table
---@param path string
---@return string
local function advice(model, path)
  local named, near, last = {}, {}, path:match("[^.]*$")
  for _, place in ipairs(names.places(model)) do
    if place.name and place.path ~= "" then
      local candidates = { [place.path] = true, [place.name] = true }
      local is_near = spelling.near(path, candidates, 1)[1] or spelling.near(last, candidates, 1)[1]
      named[place.path], near[place.path] = true, is_near
    end
  end
  if next(near) then return ("did you mean %s?"):format(listed(sorted_keys(near))) end
  return next(named) and "there are " .. listed(sorted_keys(named)) or "none has a name"
end

---The module at a path of names, labels and positions. Raises an error unless there is just one.
---@param model table
---@param path string
---@return table module
function names.find(model, path)
  local found = {}
  search(model, path, false, found)
  if not next(found) then search(model, path, true, found) end
  local module = next(found)
  if not module then
    error(
      ('%s: there is no module "%s"; %s'):format(torch.type(model), path, advice(model, path)),
      0
    )
  end
  if not next(found, module) then return module end
  local positions = {}
  for _, place in ipairs(names.places(model)) do
    if found[place.module] then positions[#positions + 1] = place.positions end
  end
  error(
    ('%s: "%s" names several modules: %s'):format(torch.type(model), path, listed(positions)),
    0
  )
end

return names
