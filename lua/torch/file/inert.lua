-- Placeholders for stored functions that may not or cannot run. Calling one is an error, and
-- saving one writes the original function again. For that, a placeholder has the original's
-- upvalues as its own, and keeps the bytecode in its environment.

---@class torch.file.StoredFunction
---@field bytecode string
---@field origin? string of an inert function: the file that it first came from
---@field names? string[] of an inert function's upvalues

local inert = {}

local UNTRUSTED = "a function stored in %s was called, but that file is not trusted: it is not as "
  .. "you saved it with your present key. If you would run its author's programs, load it with "
  .. "{trust = true}"
local UNUSABLE = "a function stored in %s was called, but it cannot run, even with "
  .. "{trust = true}: %s. Put a new function in its place, or nil to use the method of its class"

---The signature and version with which bytecode of this Lua starts.
local OWN_HEADER = string.dump(function() end):sub(1, 4)

---@type table<function, true>
local placeholders = setmetatable({}, { __mode = "k" })

---@param upvalue_count integer
---@return function
local function new_placeholder(upvalue_count)
  local names = {}
  for i = 1, upvalue_count do
    names[i] = "u" .. i
  end
  local list = table.concat(names, ", ")
  local source = ("local %s return function() refuse(%s) end"):format(
    list == "" and "_" or list,
    list
  )
  return assert(loadstring(source, "=inert function"))()
end

---@param bytecode string
---@param upvalue_count integer
---@param origin string
---@param failure? string why this Lua could not load the bytecode, if it tried
---@return function
function inert.new(bytecode, upvalue_count, origin, failure)
  if bytecode:find("^\27") and bytecode:sub(1, 4) ~= OWN_HEADER then
    failure = "another version of Lua compiled it"
  end
  local placeholder = setfenv(new_placeholder(upvalue_count), {
    stored = { bytecode = bytecode, origin = origin, names = {} },
    refuse = function()
      error((failure and UNUSABLE or UNTRUSTED):format(origin:gsub("%c", "?"), failure), 0)
    end,
  })
  placeholders[placeholder] = true
  return placeholder
end

---What `fn` stands for, if it is inert.
---@param fn function
---@return torch.file.StoredFunction?
function inert.stored(fn)
  return placeholders[fn] and rawget(getfenv(fn), "stored")
end

return inert
