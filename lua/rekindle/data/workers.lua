---Threads that assemble batches ahead, with the results that the calling thread would get.
---
---Each has a copy of all that the dataset's functions depend on, whose tensors take memory only
---once it writes to them. When the script changes any of that, the workers get a new copy, and the
---batches that they made ahead are dropped. If copies will not do, the calling thread takes over.
local Snapshot = require("rekindle.data.snapshot")
local Threads = require("threads").Threads --[[@as any]]
local batch = require("rekindle.data.batch")
local torch = require("torch")
local transfer = require("threads.transfer")
local tree = require("torch.support.tree")

---@class rekindle.Workers
---@field package recipe rekindle.Recipe
---@field package pool threads.Threads
---@field package builtin table<string, boolean> the globals that a thread starts with
---@field package sent? rekindle.Snapshot of what the threads have copies of
---@field package default_type? string theirs
---@field package is_unfit? boolean
local Workers = {}
Workers.__index = Workers

local AHEAD_PER_WORKER = 2

---In a worker thread: its copy, and how that was when it came.
---@type { recipe: rekindle.Recipe, snapshot: rekindle.Snapshot, is_proven: boolean? }
local adopted

---Runs in a worker thread.
---@param message string
---@param packages table<string, boolean>
---@param builtin table<string, boolean>
function Workers.adopt(message, packages, builtin)
  for name in pairs(packages) do
    require(name)
  end
  local copy = transfer.decode(message)
  torch.setdefaulttensortype(copy.default_type)
  for name in pairs(adopted and adopted.snapshot.globals or {}) do
    if not package.loaded[name] then rawset(_G, name, nil) end
  end
  for name, value in pairs(copy.globals) do
    rawset(_G, name, value)
  end
  for name, module in pairs(copy.modules) do
    package.loaded[name] = module
  end
  for object, metatable in pairs(copy.metatables) do
    setmetatable(object, metatable)
  end
  adopted = { recipe = copy.recipe, snapshot = Snapshot.take(copy.recipe, builtin, false) }
end

---@param a torch.Tensor
---@param b torch.Tensor
---@return boolean
local function same_values(a, b)
  a, b = a:double(), b:double()
  return a:isSameSizeAs(b) and a:ne(b):equal(a:ne(a)) -- a NaN differs from itself too
end

---Runs in a worker thread.
---@param epoch integer
---@param indices torch.Tensor
---@param spare? rekindle.Batch
---@return rekindle.Batch
---@return string? moving_state what makes a sample depend on those before it
function Workers.assemble(epoch, indices, spare)
  local result = batch.assemble(adopted.recipe, epoch, indices, spare)
  local moving_state = adopted.snapshot:find_moving_state()
  if moving_state or result.problem or adopted.is_proven then return result, moving_state end
  if not adopted.snapshot:has_changed(false) then return result end
  -- Something was written. If it is only scratch or a cache, the same batch comes out again.
  local again = batch.assemble(adopted.recipe, epoch, indices)
  adopted.is_proven = not again.problem and tree.alike(same_values, result, again)
  return result, not adopted.is_proven and "what its functions write" or nil
end

---@param recipe rekindle.Recipe
---@param count integer
---@return rekindle.Workers
function Workers.new(recipe, count)
  local pinned, serialization = recipe.pinned, Threads.serialization()
  Threads.serialization("threads.sharedserialize")
  local ok, pool, results = pcall(Threads.new, count, function()
    torch.setnumthreads(1)
    if pinned then require("cutorch") end
    local names = {}
    for name in pairs(_G) do
      names[name] = true
    end
    return names
  end)
  Threads.serialization(serialization)
  if not ok then error(("rekindle.data: cannot start the workers: %s"):format(pool), 0) end
  return setmetatable({ recipe = recipe, pool = pool, builtin = results[1][1] }, Workers)
end

---@param self rekindle.Workers
local function send_copies(self)
  local sent, pool = Snapshot.take(self.recipe, self.builtin, true), self.pool
  self.sent, self.default_type = sent, torch.getdefaulttensortype()
  local original = {
    recipe = self.recipe,
    default_type = self.default_type,
    globals = sent.globals,
    modules = sent.modules,
    metatables = sent.metatables,
  }
  pool:specific(true)
  for thread = 1, pool.N do
    pool:addjob(thread, function(...)
      Workers.adopt(...)
    end, nil, transfer.encode(original, "copy on write"), sent.packages, self.builtin)
  end
  pool:specific(false)
end

---@param self rekindle.Workers
---@param reason string
local function give_up(self, reason)
  io.stderr:write("rekindle.data: reading without workers, since ", reason, "\n")
  self.is_unfit = true
  pcall(self.close, self)
end

---Renews the threads' copies if they are out of date.
---@param self rekindle.Workers
---@param with_bulk boolean
local function update(self, with_bulk)
  local same_type = self.default_type == torch.getdefaulttensortype()
  if self.is_unfit or same_type and not self.sent:has_changed(with_bulk) then return end
  local ok, problem = pcall(send_copies, self)
  if ok then return end
  give_up(self, "they cannot copy what the dataset uses: " .. tostring(problem):match("[^\n]*"))
end

---A function that returns batch `number`, to be called with rising numbers up to `last`.
---@param arguments fun(number: integer): ... those of `batch.assemble`, after the recipe
---@param last integer
---@return fun(number: integer): rekindle.Batch
function Workers:supplier(arguments, last)
  local most_ahead = AHEAD_PER_WORKER * self.pool.N
  local basis, ready, ordered, ahead
  return function(number)
    update(self, basis == nil)
    if self.is_unfit then return batch.assemble(self.recipe, arguments(number)) end
    if basis ~= self.sent then
      -- A script that has changed something may do so at every step, and would waste work ahead.
      basis, ready, ordered, ahead = self.sent, {}, number - 1, basis and 1 or most_ahead
    end
    local results = ready
    for later = ordered + 1, math.min(number + ahead - 1, last) do
      self.pool:addjob(function(...)
        return Workers.assemble(...)
      end, function(...)
        results[later] = { ... }
      end, arguments(later))
      ordered = later
    end
    while not results[number] do
      self.pool:dojob()
    end
    local result, moving_state = unpack(results[number], 1, 2)
    results[number], ahead = nil, math.min(2 * ahead, most_ahead)
    if not (moving_state or result.problem) then return result end
    -- No earlier batch changed anything, so the originals are just as this one needs them.
    local own = batch.assemble(self.recipe, arguments(number))
    if moving_state then
      give_up(self, ("each sample depends on those before it, by way of %s"):format(moving_state))
    elseif not own.problem then
      give_up(self, "only they fail on " .. result.problem)
    end
    return own
  end
end

function Workers:close()
  self.pool:terminate()
end

return Workers
