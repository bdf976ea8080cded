---One model's part of the cache, in the layout of Hugging Face's own clients:
---
---    models--OWNER--NAME/blobs/ETAG               the contents of a file
---    models--OWNER--NAME/snapshots/COMMIT/FILE    a link to its blob
---    models--OWNER--NAME/refs/REVISION            the commit that a branch or a tag last had
---    models--OWNER--NAME/.no_exist/COMMIT/FILE    a mark that the commit has no such file
---    .locks/models--OWNER--NAME/ETAG.lock         held while the blob is downloaded
local lfs = require("lfs")
local paths = require("paths")
local remote = require("rekindle.pretrained.hub.remote")
local replace = require("torch.file.replace")
local settings = require("rekindle.pretrained.hub.settings")
local transfer = require("rekindle.transfer")
local utils = require("pl.utils")

---@class pretrained.Cache
---@field folder string
---@field locks string
local Cache = {}
Cache.__index = Cache

---@param model string
---@return pretrained.Cache
function Cache.new(model)
  local root, name = settings.cache(), "models--" .. model:gsub("/", "--")
  return setmetatable({ folder = root .. "/" .. name, locks = root .. "/.locks/" .. name }, Cache)
end

---Calls `action` on a file that is open to append and to read, and closes it whatever happens.
---@param path string
---@param action fun(file: file*)
local function with_file(path, action)
  assert(paths.mkdir(paths.dirname(path)))
  local file = assert(io.open(path, "a+b"))
  local ok, cause = pcall(action, file)
  file:close()
  if not ok then error(cause, 0) end
end

---Writes a small record if it can. A cache that is only readable still serves its files.
---@param path string
---@param text string
local function record(path, text)
  if utils.readfile(path) == text or not paths.mkdir(paths.dirname(path)) then return end
  pcall(replace, path, function(file)
    file:writeString(text)
  end)
end

---@param revision string
---@return string? commit
function Cache:commit_of(revision)
  local text = utils.readfile(self.folder .. "/refs/" .. revision)
  return remote.as_commit(text and text:match("%S+"))
end

---@param revision string
---@param commit string
function Cache:set_commit(revision, commit)
  if revision ~= commit then record(self.folder .. "/refs/" .. revision, commit) end
end

---@param commit string
---@return string folder
function Cache:snapshot(commit)
  return self.folder .. "/snapshots/" .. commit
end

---@param commit string
---@param name string
---@return boolean
function Cache:is_known_missing(commit, name)
  return paths.filep(("%s/.no_exist/%s/%s"):format(self.folder, commit, name))
end

---@param commit string
---@param name string
function Cache:mark_missing(commit, name)
  record(("%s/.no_exist/%s/%s"):format(self.folder, commit, name), "")
end

---Puts a file into its snapshot, and downloads it unless another commit or process already has.
---@param info pretrained.FileInfo
---@param name string
function Cache:add(info, name)
  local path, blob =
    self:snapshot(info.commit) .. "/" .. name, self.folder .. "/blobs/" .. info.etag
  with_file(("%s/%s.lock"):format(self.locks, info.etag), function(lock)
    assert(transfer.lock(lock))
    if paths.filep(path) then return end
    if not paths.filep(blob) then
      with_file(blob .. ".incomplete", function(file)
        remote.complete(info, file, name)
      end)
      assert(os.rename(blob .. ".incomplete", blob))
    end
    assert(paths.mkdir(paths.dirname(path)))
    os.remove(path) -- a link whose blob was deleted
    local _, depth = name:gsub("/", "")
    local target = ("../"):rep(depth + 2) .. "blobs/" .. info.etag
    -- Some file systems have no links.
    if not lfs.link(target, path, true) then assert(os.rename(blob, path)) end
  end)
end

return Cache
