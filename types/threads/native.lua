---@meta

---@class threads.Shared
---@field id fun(self): number by which another thread can open it
---@field free fun(self) drops this reference, as the collector would

---@class threads.Mutex: threads.Shared
---@field lock fun(self)
---@field unlock fun(self)

---@class threads.Condition: threads.Shared
---@field wait fun(self, mutex: threads.Mutex) unlocks the mutex until a signal comes
---@field signal fun(self) wakes the thread that has waited longest

---@class threads.Thread: threads.Shared
---@field free fun(self) waits for the thread to end

---@class threads.Channel: threads.Shared
---@field put fun(self, message: string, address?: integer): boolean false once closed
---@field take fun(self, reader?: integer): string? nil once closed and empty
---@field has_room fun(self, address?: integer): boolean
---@field close fun(self)

local threads = {}

---A new mutex, or the one with this id.
---@param id? number
---@return threads.Mutex
function threads.Mutex(id) end

---A new condition variable, or the one with this id.
---@param id? number
---@return threads.Condition
function threads.Condition(id) end

---Runs Lua source in a new thread and state, which has this one's package paths.
---@param code string
---@return threads.Thread
function threads.Thread(code) end

---@param capacity number of each address
---@param readers? integer how many have an address of their own
---@return threads.Channel
function threads.new_channel(capacity, readers) end

---@param id number
---@return threads.Channel
function threads.open_channel(id) end

---@param value any
---@return boolean
function threads.is_shared(value) end

---@param value torch.Tensor|torch.Storage|threads.Shared
---@param copies? boolean lends a storage as a copy, which takes memory only once it is written
---@return number ticket
function threads.lend(value, copies) end

---@param value torch.Tensor|torch.Storage
---@return string stamp which changes when the value is written, resized or pointed elsewhere
function threads.stamp(value) end

---@param ticket number?
---@return any
function threads.claim(ticket) end

return threads
