---Finds a model's files: in a folder, or by name on Hugging Face, by way of a cache.
local cjson = require("cjson.safe")
local paths = require("paths")
local utils = require("pl.utils")

local hub = {}

local CURL = "curl --fail --silent --show-error --location --connect-timeout 10"
  .. " --speed-limit 1000 --speed-time 300 --output %s --url %s 2>&1 && echo done"

---A file is in the cache either whole or not at all.
---@param url string
---@param path string
local function download(url, path)
  assert(paths.mkdir(paths.dirname(path)))
  io.stderr:write("downloading ", url, "\n")
  local draft = path .. "." .. paths.basename(paths.tmpname())
  local pipe = assert(io.popen(CURL:format(utils.quote_arg(draft), utils.quote_arg(url))))
  local said = pipe:read("*a")
  pipe:close()
  if said:find("done\n$") then return assert(os.rename(draft, path)) end
  os.remove(draft)
  error(("cannot download %s: %s"):format(url, (said:gsub("%s+$", ""))), 0)
end

---The path of one of a model's files.
---@param model string a folder, or a name such as "timm/resnet18.a1_in1k"
---@param file string
---@return string
function hub.path(model, file)
  if paths.dirp(model) then return paths.concat(model, file) end
  if not model:find("^%w[%w_.-]*/%w[%w_.-]*$") then
    error(("'%s' is neither a folder nor a name of the form owner/model"):format(model), 0)
  end
  local cache = os.getenv("XDG_CACHE_HOME") or ""
  if cache == "" then cache = paths.concat(paths.home, ".cache") end
  local path = paths.concat(cache, "rekindle", "models", model, file)
  if not paths.filep(path) then
    local host = os.getenv("HF_ENDPOINT") or "https://huggingface.co"
    download(("%s/%s/resolve/main/%s"):format(host, model, file), path)
  end
  return path
end

---The contents of a text file, without an editor's byte order mark.
---@param path string
---@return string
function hub.read(path)
  local text, cause = utils.readfile(path, true)
  if not text then error("cannot read " .. cause, 0) end
  return (text:gsub("^\239\187\191", ""))
end

---@param model string
---@param file string
---@return table
function hub.json(model, file)
  local path = hub.path(model, file)
  local value, cause = cjson.decode(hub.read(path))
  if type(value) ~= "table" then error(("%s is not a JSON object: %s"):format(path, cause), 0) end
  return value
end

return hub
