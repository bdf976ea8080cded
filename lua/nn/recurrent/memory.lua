---`remember` and `forget`, for the layers that can go on from where their last call ended.
local check = require("nn.check")
local nn = require("nn.package")
local options = require("rekindle.options")

local Module = nn.Module
local MODES = { both = true, train = true, eval = true, neither = true }

local memory = {}

---Makes the recurrent and attention layers in this module treat each input as the continuation of
---the last one. Gradients stop at the start of each input.
---@param mode? "both"|"train"|"eval"|"neither" when to do so; "both" by default
---@param capacity? integer the steps for which attention allocates its cache; it grows past that
---@return nn.Module self
function Module:remember(mode, capacity)
  for _, module in ipairs(self.modules or {}) do
    module:remember(mode, capacity)
  end
  return self
end

---Makes the next input the start of new sequences.
---@return nn.Module self
function Module:forget()
  for _, module in ipairs(self.modules or {}) do
    module:forget()
  end
  return self
end

---Whether a module remembers in its present mode.
---@param module table
---@return boolean
function memory.is_on(module)
  local mode, now = module._remember, module.train == false and "eval" or "train"
  return mode == "both" or mode == now
end

---Whether a module's next forward pass goes on from its last one.
---@param module table
---@return boolean
function memory.is_due(module)
  return module.continues == true and memory.is_on(module)
end

---Gives a class both methods. Its forward pass sets `continues` to `memory.is_on(self)`.
---Changing between training and evaluation forgets too.
---@param class table
function memory.give(class)
  class._remember = "neither"

  function class:remember(mode, capacity)
    mode = mode or "both"
    check.that(self, MODES[mode], '"both", "train", "eval" or "neither" as the mode', mode)
    local is_count = capacity == nil or options.count.accepts(capacity)
    self.capacity = check.that(self, is_count, "a whole capacity from 1", capacity)
    self._remember = mode
    return self
  end

  local is_repeatable = class.__is_repeatable
  function class:__is_repeatable()
    return not (memory.is_on(self) or self._hadUserState) and is_repeatable(self)
  end

  -- The buffers stay as they are, since a backward pass may still be due.
  function class:forget()
    self.continues = nil
    return self
  end

  for method, train in pairs({ training = true, evaluate = false }) do
    class[method] = function(self)
      if (self.train ~= false) ~= train then self:forget() end
      self.train = train
    end
  end
end

return memory
