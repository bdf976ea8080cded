---The checkpoint: one .t7 table of numbers, strings and tensors, laid out in docs/training.md.
---Files of every earlier version must stay readable, and spec/promises holds one of each.
local options = require("rekindle.options")
local paths = require("paths")
local random = require("rekindle.data.random")
local sorted_keys = require("torch.support.sorted_keys")
local structure = require("rekindle.trainer.structure")
local torch = require("torch")
local world = require("rekindle.distributed.world")

local checkpoint = {}

local FORMAT, VERSION = "rekindle.checkpoint", 2
-- stylua: ignore
local PARTS = {
  "setup", "structure", "position", "model", "memories", "state", "config", "given", "random",
  "history", "extra",
}

---What a recurrent or attention layer that remembers carries from one batch to the next.
local CARRIED_FIELDS = { "continues", "train", "state", "keys", "values", "keyMask" }

---@param parts rekindle.Structure
---@return table<string, table> memories those fields, by the path of each layer that continues
local function carried_state_of(parts)
  local memories = {}
  for path, layer in pairs(parts.objects) do
    if layer.continues then
      memories[path] = {}
      for _, field in ipairs(CARRIED_FIELDS) do
        memories[path][field] = layer[field]
      end
    end
  end
  return memories
end

---Refuses what could not be read back in safe mode, or without its class.
---@param value any
---@param place string
---@param seen table<table, boolean>
local function check_plain(value, place, seen)
  if torch.type(value) == "table" then
    if seen[value] then return end
    seen[value] = true
    for key, item in pairs(value) do
      check_plain(key, "a key of " .. place, seen)
      check_plain(item, ("%s.%s"):format(place, key), seen)
    end
  elseif type(value) == "function" or type(value) == "table" or type(value) == "cdata" then
    local message = "%s is a %s, but a checkpoint holds only numbers, strings, tensors and tables"
    options.fail("trainer", message, place, torch.type(value))
  end
end

---Every rank calls this, and the first writes.
---@param run rekindle.Run
---@param path string
function checkpoint.save(run, path)
  local rng_states = world.gather(random.get_state(run.weights))
  local parts = structure.of(run.model, run.criterion)
  local all_memories = world.gather(carried_state_of(parts))
  if world.rank ~= 1 then return end
  structure.update(run.structure, parts)
  local changed, given = {}, {} -- the settings that the method wrote, and what they were
  for key, value in pairs(run.config) do
    local is_scheduled = (key == "learningRate" or key == "parameterGroups")
      and run.settings.schedule
    if not (is_scheduled or rawequal(value, run.settings.config[key])) then
      changed[key], given[key] = value, run.settings.config[key]
    end
  end
  local contents = {
    format = FORMAT,
    version = VERSION,
    setup = run.setup,
    structure = run.structure,
    position = run.position,
    model = run.model:stateDict(),
    best = run.best,
    state = run.state,
    config = changed,
    given = given,
    random = rng_states,
    memories = all_memories,
    history = run.history,
    extra = run.settings.extra or {},
  }
  check_plain(contents, "checkpoint", {})
  torch.save(path, contents)
end

---@param path string
---@param format string
---@param ... any
local function refuse(path, format, ...)
  local message = "cannot resume from %s: %s. To start again, remove it or set resume = false"
  options.fail("trainer", message, path, format:format(...))
end

---Brings a checkpoint of version 1 up to date. It has the loss of its last epoch as a sum over
---samples, and nothing on the structure, which is taken to be this run's.
---@param saved table
---@param run rekindle.Run
local function upgrade(saved, run)
  local position = saved.position
  position.earlier = { loss = position.loss, samples = position.samples }
  position.loss, position.samples = {}, 0
  saved.structure, saved.memories, saved.given = run.structure, {}, {}
end

---@param run rekindle.Run
---@param path string
---@param parts rekindle.Structure
---@return table?
local function read(run, path, parts)
  if not paths.filep(path) then return nil end
  local ok, saved = pcall(torch.load, path, { safe = true })
  if not ok then refuse(path, "%s", saved) end
  if type(saved) ~= "table" or saved.format ~= FORMAT then refuse(path, "it is no checkpoint") end
  if saved.version ~= VERSION and saved.version ~= 1 then
    refuse(path, "it is of version %s, and this Rekindle reads up to %d", saved.version, VERSION)
  end
  if saved.version == 1 and type(saved.position) == "table" then upgrade(saved, run) end
  for _, part in ipairs(PARTS) do
    if type(saved[part]) ~= "table" then refuse(path, "it lacks its %s", part) end
  end
  local difference = structure.difference(saved.structure, parts)
  if difference then refuse(path, "%s", difference) end
  for _, key in ipairs(sorted_keys(saved.setup)) do
    if saved.setup[key] ~= run.setup[key] then
      refuse(path, "its %s is %s, but this run's is %s", key, saved.setup[key], run.setup[key])
    end
  end
  return saved
end

---Puts the run where the checkpoint left it, if there is one. Only the first rank needs the file.
---@param run rekindle.Run
---@param path string
---@return boolean has_resumed
function checkpoint.restore(run, path)
  local parts = structure.of(run.model, run.criterion)
  local saved = world.broadcast(world.rank == 1 and read(run, path, parts) or nil)
  if not saved then return false end
  local fits, problem = pcall(run.model.loadStateDict, run.model, saved.model)
  if not fits then refuse(path, "%s", problem) end
  run.position, run.history, run.best, run.state =
    saved.position, saved.history, saved.best, saved.state
  run.structure = saved.structure
  structure.restore_changes(saved.structure, parts)
  for place, memory in pairs(#saved.memories == world.size and saved.memories[world.rank] or {}) do
    for field, value in pairs(parts.objects[place] and memory or {}) do
      parts.objects[place][field] = value
    end
  end
  for key, value in pairs(saved.config) do
    if run.config[key] == saved.given[key] then run.config[key] = value end
  end
  for key, value in pairs(run.settings.extra and saved.extra or {}) do
    run.settings.extra[key] = value
  end
  random.set_state(saved.random[world.rank] or saved.random[1])
  if not saved.random[world.rank] then
    random.seed(run.weights, random.mix(run.setup.seed, world.rank, run.position.step))
  end
  return true
end

return checkpoint
