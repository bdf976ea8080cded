---What a run writes for TensorBoard. The tags are listed in docs/training.md.
local sorted_keys = require("torch.support.sorted_keys")
local tensorboard = require("rekindle.tensorboard")

---@class rekindle.Events
---@field writer rekindle.TensorBoard
---@field package model nn.Module
---@field package figures rekindle.Figures
---@field package has_graph? boolean
local Events = {}
Events.__index = Events

---@param settings table<string, any> of the run
---@param steps integer how many its checkpoint has taken
---@return rekindle.Events
function Events.new(settings, steps)
  local writer = tensorboard.open(settings.tensorboard, steps > 0 and steps + 1 or 0)
  return setmetatable(
    { writer = writer, model = settings.model, figures = settings.figures },
    Events
  )
end

---@param at table what `onStep` gets
---@param input nn.Value
function Events:step(at, input)
  local writer = self.writer
  -- A module of the user's may have no shape rule, and then the graph has no sizes.
  if not (self.has_graph or pcall(writer.graph, writer, self.model, input)) then
    writer:graph(self.model)
  end
  self.has_graph = true
  for _, name in ipairs({ "rate", unpack(self.figures.losses) }) do
    if at[name] then writer:scalar("step/" .. name, at[name], at.step) end
  end
end

---@param record rekindle.Record
function Events:epoch(record)
  for _, name in ipairs(self.figures.all) do
    if record[name] then self.writer:scalar("epoch/" .. name, record[name], record.step) end
  end
  local state = self.model:stateDict()
  for _, name in ipairs(sorted_keys(state)) do
    if state[name]:dim() > 0 then
      self.writer:histogram("state/" .. name, state[name], record.step)
    end
  end
end

return Events
