local native = require("threads.native")
local transfer = require("threads.transfer")

local home = {}

---A bounded queue of jobs, which any thread may add to or run.
---@class threads.Queue
---@field package channel threads.Channel
---@field package serialization string
local Queue = require("torch").class("threads.Queue", home)

---@param capacity integer
---@param serialization? string "threads.serialize" by default
function Queue:__init(capacity, serialization)
  if not (type(capacity) == "number" and capacity >= 1) then
    error(("threads.Queue: expected a capacity from 1 up, got %s"):format(capacity), 3)
  end
  self.channel = native.new_channel(capacity)
  self.serialization = serialization or "threads.serialize"
  transfer.codec(self.serialization) -- so that a wrong name fails here
end

---Queues `job(...)`, waiting while the queue is full.
---@param job function
---@param ... any
function Queue:addjob(job, ...)
  self.channel:put(transfer.codec(self.serialization).encode(transfer.pack(job, ...)))
end

---Waits for a job, and runs it.
---@return any ... its results
function Queue:dojob()
  return transfer.run(transfer.codec(self.serialization).decode(assert(self.channel:take())))
end

return home.Queue
