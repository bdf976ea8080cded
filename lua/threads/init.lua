---Threads, each with a Lua state of its own. The package can also be called as `Threads`.
local Threads = require("threads.threads")
local native = require("threads.native")

---@class threads
local threads = {
  Condition = native.Condition,
  Mutex = native.Mutex,
  Queue = require("threads.queue"),
  Thread = native.Thread,
  Threads = Threads,
  safe = require("threads.safe"),
}
setmetatable(threads, { __index = Threads, __call = getmetatable(Threads).__call })

rawset(_G, "threads", threads)
return threads
