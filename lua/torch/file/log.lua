-- Log files, which grow line by line and so cannot be replaced atomically. An append is flushed
-- at once. If it fails, it raises an error and the partial text is removed.
local native = require("torch.native").file --[[@as torch.file.Native]]

local log = {}

local SECONDS_BETWEEN_SYNCS = 5

---@type table<file*, integer>
local last_sync = setmetatable({}, { __mode = "k" })

---@param path string
---@param mode "w"|"a"
---@return file*
function log.open(path, mode)
  local file, problem = io.open(path, mode)
  if not file then error("cannot write " .. problem, 0) end
  problem = native.sync_folder_of(path)
  if problem then error(("cannot write %s: %s"):format(path, problem), 0) end
  return file
end

---@param file file* or any object with its `write` and `flush`
---@param name string what an error calls it
---@param text string
function log.append(file, name, text)
  if not io.type(file) then
    file:write(text)
    file:flush()
    return
  end
  local now = os.time()
  local syncs = math.abs(now - (last_sync[file] or 0)) >= SECONDS_BETWEEN_SYNCS
  if syncs then last_sync[file] = now end
  local problem = native.append(file, text, syncs)
  if problem then error(("cannot write %s: %s"):format(name, problem), 0) end
end

return log
