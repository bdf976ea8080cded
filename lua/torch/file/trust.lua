-- Which stored functions may run: those that this user saved, in an object that is unchanged since.
--
-- A function that is written to disk gets a signature, the keyed tag of its bytecode. The first in
-- each outermost object also gets a seal, the keyed tag of that whole object, since upvalues and
-- arguments decide what a function does. An inert function is written with its origin instead, and
-- stays inert whatever holds it.
local checksum = require("torch.file.checksum")
local format = require("torch.file.format")
local native = require("torch.native").file --[[@as torch.file.Native]]

---@class torch.file.FunctionNotes
---@field origin? any
---@field signature? any
---@field seal? any the length of the object in 16 digits, and its tag

local trust = {}

local EMPTY_SEAL = ("0"):rep(16 + 64)

---@return torch.Digests
local function digests()
  return require("torch.digests")
end

---@return string?
local function key_path()
  local config, home = os.getenv("XDG_CONFIG_HOME") or "", os.getenv("HOME") or ""
  if config:find("^/") then return config .. "/rekindle/key" end
  return home:find("^/") and home .. "/.config/rekindle/key" or nil
end

---@type string?
local cached_key

---The user's key. Without one, a process can still load what it has saved itself.
---@param is_saving boolean only saving creates a key, or caches the lack of one
---@return string
local function key(is_saving)
  if cached_key then return cached_key end
  local path, problem = key_path(), "neither HOME nor XDG_CONFIG_HOME is set"
  if path then
    cached_key, problem = digests().user_key(path, is_saving)
  end
  if is_saving and not cached_key then
    local text = "cannot use the key %s (%s), so other runs need {trust = true} for saved functions"
    format.warn(text, path or "file", problem)
    cached_key = digests().process_key()
  end
  return cached_key or digests().process_key()
end

---@param secret string
---@param bytecode string
---@return string
local function signature_of(secret, bytecode)
  return digests().tag_text(secret, "function " .. bytecode)
end

---The seal of an object, which covers all its bytes but those of the seal itself.
---@param secret string
---@param file torch.File
---@param start integer
---@param length integer
---@param seal_offset integer
---@return string
local function seal_of(secret, file, start, length, seal_offset)
  local stream = assert(native.on_disk(file))
  local before = digests().secret_hash(stream, secret, start, seal_offset)
  local after = digests().secret_hash(stream, secret, seal_offset + #EMPTY_SEAL, start + length)
  return ("%016d"):format(length) .. digests().tag_text(secret, "object " .. before .. after)
end

---The offset of the seal that `file` has just read or written.
---@param file torch.File
---@return integer
function trust.seal_offset(file)
  local line_end = not file:isBinary() and file:isAutoSpacing() and 1 or 0
  return file:position() - 1 - line_end - #EMPTY_SEAL
end

---What to write before the upvalues of a function. A seal comes last, as zeros for now.
---@param walk torch.file.Writer
---@param stored torch.file.StoredFunction
---@return torch.file.FunctionNotes notes
---@return string[] keys in order
function trust.notes(walk, stored)
  if stored.origin then return { origin = stored.origin }, { "origin" } end
  if not walk.start then return {}, {} end
  local signature = signature_of(key(true), stored.bytecode)
  if walk.seal_offset then return { signature = signature }, { "signature" } end
  return { signature = signature, seal = EMPTY_SEAL }, { "signature", "seal" }
end

---Fills in the seal of the outermost object, which has just been written.
---@param walk torch.file.Writer
function trust.seal(walk)
  local file, position = walk.file, walk.file:position()
  local seal = seal_of(key(true), file, walk.start, position - 1 - walk.start, walk.seal_offset)
  file:seek(walk.seal_offset + 1):writeString(seal)
  file:seek(position)
end

---Finds out from the seal that was just read whether the outermost object is as this user saved it.
---@param walk torch.file.Reader
---@param seal any
function trust.check_seal(walk, seal)
  if not walk.start or walk.is_trusted ~= nil or walk.is_intact ~= nil then return end
  local file, is_well_formed = walk.file, type(seal) == "string" and #seal == #EMPTY_SEAL
  local length = is_well_formed and tonumber(seal:match("^" .. ("%d"):rep(16)) or "")
  walk.is_intact = false
  if not length or walk.start + length > select(2, native.on_disk(file)) then return end
  walk.is_intact = seal == seal_of(key(false), file, walk.start, length, trust.seal_offset(file))
end

---Whether a function that is being read may run.
---@param walk torch.file.Reader
---@param bytecode string
---@param notes torch.file.FunctionNotes
---@return boolean
function trust.allows(walk, bytecode, notes)
  if walk.is_trusted and walk.start and not walk.is_intact then
    checksum.verify(walk.file, walk.start) -- now, since damaged bytecode can crash LuaJIT
    walk.is_intact = true
  end
  if walk.is_trusted ~= nil then return walk.is_trusted end
  if notes.origin ~= nil then return false end
  if walk.file.storage then return true end -- in memory
  return walk.is_intact == true and notes.signature == signature_of(key(false), bytecode)
end

return trust
