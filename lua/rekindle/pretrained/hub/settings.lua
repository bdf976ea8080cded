---The environment variables of Hugging Face's own clients. They are read at each use.
local paths = require("paths")
local utils = require("pl.utils")

local settings = {}

local TRUE = { ["1"] = true, ON = true, TRUE = true, YES = true }

---@param name string
---@return string? value nil if it is unset or empty
local function variable(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---@param name string
---@return boolean
local function flag(name)
  return TRUE[(variable(name) or ""):upper()] or false
end

---@param name string
---@return string?
local function path_in(name)
  local path = variable(name)
  return path and paths.concat(path:find("^~/") and paths.home .. path:sub(2) or path)
end

---@return string
local function home()
  local caches = path_in("XDG_CACHE_HOME") or paths.home .. "/.cache"
  return path_in("HF_HOME") or caches .. "/huggingface"
end

---@return string folder
function settings.cache()
  return path_in("HF_HUB_CACHE") or path_in("HUGGINGFACE_HUB_CACHE") or home() .. "/hub"
end

---@return string url without a final slash
function settings.endpoint()
  return ((variable("HF_ENDPOINT") or "https://huggingface.co"):gsub("/+$", ""))
end

---`HF_TOKEN`, or else the token that `hf auth login` stored.
---@return string?
function settings.token()
  if flag("HF_HUB_DISABLE_IMPLICIT_TOKEN") then return nil end
  local token = variable("HF_TOKEN")
    or utils.readfile(path_in("HF_TOKEN_PATH") or home() .. "/token")
  return token and token:match("%S+")
end

---@return boolean
function settings.is_offline()
  return flag("HF_HUB_OFFLINE") or flag("TRANSFORMERS_OFFLINE")
end

---@return boolean
function settings.shows_progress()
  return not flag("HF_HUB_DISABLE_PROGRESS_BARS")
end

---@return integer seconds how long a server may stay silent
function settings.timeout()
  return math.max(math.ceil(tonumber(variable("HF_HUB_DOWNLOAD_TIMEOUT")) or 10), 1)
end

return settings
