-- The methods of torch.File that read and write objects.
local native = require("torch.native").file --[[@as torch.file.Native]]
local reader = require("torch.file.reader")
local torch = require("torch.package")
local writer = require("torch.file.writer")

---@class torch.File
local File = torch.getmetatable("torch.File")

---Raises `failure` again, unless it is one of those about which a quiet file keeps quiet.
---@param file torch.File
---@param verb "read"|"write"
---@param failure any
---@param is_outermost boolean
local function report(file, verb, failure, is_outermost)
  if not is_outermost or type(failure) ~= "string" then error(failure, 0) end
  if file:isQuiet() and file:hasError() and failure:find(verb .. " error", 1, true) then return end
  error(("cannot %s %s: %s"):format(verb, native.notes(file).name, failure), 0)
end

---Reads the next object. A quiet file gives nil at its end.
---@return any
function File:readObject()
  local walk = reader.of(self)
  local ok, value = reader.read(walk)
  if ok then return value end
  report(self, "read", value, walk.depth == 0)
  return nil
end

---Writes `object` with all that it holds. What the file has already is written as a reference.
---@param object any
---@param name? string what error messages call it
---@param hook? fun(object: any): any gives what to write in the place of each object
function File:writeObject(object, name, hook)
  local walk = writer.of(self)
  local ok, failure = writer.write(walk, object, name, hook)
  if not ok then report(self, "write", failure, walk.depth == 0) end
end

---Whether `object` is of a kind that can be written. What it holds is not examined.
---@param object any
---@return boolean
function File:isWritableObject(object)
  return writer.is_writable(object)
end

---Chooses whether an object that occurs again is a reference (the default) or a new copy.
---@param is_referenced boolean
---@return self
function File:referenced(is_referenced)
  reader.of(self).is_referenced = not not is_referenced
  writer.of(self).is_referenced = not not is_referenced
  return self
end

---@return boolean
function File:isReferenced()
  return reader.of(self).is_referenced
end

---Makes `readObject` refuse functions, whose bytecode can do anything.
---@return self
function File:safe()
  reader.of(self).is_safe = true
  return self
end

---Makes `readObject` give working functions whoever saved them, or with false only inert ones.
---@param is_trusted? boolean
---@return self
function File:trust(is_trusted)
  reader.of(self).is_trusted = is_trusted == nil or is_trusted == true
  return self
end

---@return boolean
function File:readBool()
  return self:readInt() == 1
end

---@param value any
---@return integer count
function File:writeBool(value)
  return self:writeInt(value and 1 or 0)
end
