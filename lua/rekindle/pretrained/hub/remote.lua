---Talking to the hub: asking about a file, and downloading it.
local settings = require("rekindle.pretrained.hub.settings")
local transfer = require("rekindle.transfer")

local remote = {}

local MAX_REDIRECTS = 10
local MAX_FRUITLESS_TRIES = 3 -- in a row, that add nothing to a download
local MAX_ERROR_PAGE, MEGABYTE = 2 ^ 20, 1e6

---What the hub says about a file.
---@class pretrained.FileInfo
---@field url string
---@field commit string
---@field etag string its SHA-256 if it is stored by Git LFS, and otherwise its Git hash
---@field size? integer

---Why there is no such answer.
---@class pretrained.Refusal
---@field kind "missing"|"unreachable"|"refused"
---@field cause string
---@field commit? string one that certainly lacks the file

---Whether an address has the endpoint's scheme, host and port.
---@param url string
---@return boolean
local function is_on_hub(url)
  local origin = "^[^/]*//[^/]*"
  return url:match(origin) == settings.endpoint():match(origin)
end

---Makes a request and follows its redirects. Only the hub itself is sent the token.
---@param url string
---@param range? string a header
---@param receive? fun(bytes: string, status: integer) takes the body; without it, this is a HEAD
---@return rekindle.Response? response with headers in lower case, and the hub's of all redirects
---@return string? cause
local function follow(url, range, receive)
  local kept = {}
  for _ = 0, MAX_REDIRECTS do
    local headers = { "User-Agent: rekindle", "Accept-Encoding: identity", range }
    local token = is_on_hub(url) and settings.token()
    if token then table.insert(headers, "Authorization: Bearer " .. token) end
    local response, cause = transfer.request(url, headers, settings.timeout(), receive)
    if not response then return nil, cause end
    for name, value in pairs(response.headers) do
      name = name:lower()
      if name:find("^x%-") or not response.redirect then kept[name] = kept[name] or value end
    end
    response.headers = kept
    local redirect = response.redirect
    if not redirect then return response end
    url = redirect
    -- The hub has described a large file, and points to the server that stores it.
    if not receive and kept["x-linked-etag"] and not is_on_hub(url) then return response end
  end
  return nil, "too many redirects"
end

---@param text? string
---@return string? commit
function remote.as_commit(text)
  return text and #text == 40 and text:match("^[0-9a-f]+$") or nil
end

---@param response rekindle.Response
---@return pretrained.Refusal
local function refusal_in(response)
  local status, code = response.status, response.headers["x-error-code"]
  local cause = "the server answered " .. status
  if status >= 500 or status == 429 then return { kind = "unreachable", cause = cause } end
  if status == 404 and (not code or code == "EntryNotFound") then
    local commit = remote.as_commit(response.headers["x-repo-commit"])
    return { kind = "missing", cause = cause, commit = commit }
  end
  if code == "RevisionNotFound" then
    cause = "there is no such revision"
  elseif status == 401 or status == 403 or status == 404 then
    cause = cause .. ": there is no such model, or it needs an HF_TOKEN that has access to it"
  end
  return { kind = "refused", cause = cause }
end

---@param text string
---@param unsafe string a pattern for the characters to escape
---@return string
local function escape(text, unsafe)
  return (
    text:gsub(unsafe, function(character)
      return ("%%%02X"):format(character:byte())
    end)
  )
end

---@param model string
---@param revision string
---@param name string
---@return pretrained.FileInfo?
---@return pretrained.Refusal?
function remote.describe(model, revision, name)
  revision, name = escape(revision, "[^%w._-]"), escape(name, "[^%w._/-]")
  local url = ("%s/%s/resolve/%s/%s"):format(settings.endpoint(), model, revision, name)
  local response, cause = follow(url)
  if not response then return nil, { kind = "unreachable", cause = cause or "" } end
  if response.status >= 400 then return nil, refusal_in(response) end

  -- Both become file names in the cache, so nothing but a plain word will do.
  local headers = response.headers
  local commit = remote.as_commit(headers["x-repo-commit"])
  local etag = (headers["x-linked-etag"] or headers.etag or ""):gsub("^W/", "")
  etag = etag:match('^"?([%w_-]+)"?$')
  if not (commit and etag) then
    cause = "the answer has no valid commit and ETag, so it is not from a model hub"
    return nil, { kind = "unreachable", cause = cause }
  end
  local size = (headers["x-linked-size"] or headers["content-length"] or ""):match("^%d+$")
  return { url = url, commit = commit, etag = etag, size = tonumber(size) }
end

---Appends to `file` as much of its rest as one request brings.
---@param info pretrained.FileInfo
---@param file file*
---@param name string
---@return string? cause of a failure
local function append_rest(info, file, name)
  local size, has_begun, unwanted = file:seek("end"), false, 0
  if size == info.size then return nil end
  local shows_progress = (info.size or 0) >= MEGABYTE and settings.shows_progress()
  local range = size > 0 and ("Range: bytes=%d-"):format(size) or nil
  local response, cause = follow(info.url, range, function(bytes, status)
    if bytes == "" then return end
    if status ~= 200 and status ~= 206 then
      unwanted = unwanted + #bytes
      if unwanted > MAX_ERROR_PAGE then error("the server answered " .. status, 0) end
      return
    end
    if status == 200 and not has_begun then -- The server starts again from the first byte.
      assert(transfer.truncate(file))
      size = 0
    end
    has_begun, size = true, size + #bytes
    if size > (info.size or math.huge) then
      assert(transfer.truncate(file))
      error(("the server sent more than the file's %d bytes"):format(info.size), 0)
    end
    assert(file:write(bytes))
    if shows_progress then
      local goal = math.ceil(info.size / MEGABYTE)
      local done = size == info.size and goal or math.floor(size / MEGABYTE)
      require("xlua").progress(done, goal, "MB of " .. name)
    end
  end)
  if not response then return cause end
  if response.status == 416 then assert(transfer.truncate(file)) end
  if response.status >= 300 then return refusal_in(response).cause end
end

---@param info pretrained.FileInfo
---@param file file*
---@return string? cause why it is not the file that the hub described
local function check(info, file)
  local size, etag = file:seek("end"), info.etag
  file:seek("set")
  local start = (file:read(64) or ""):lower()
  local is_page = start:find("^%s*<!doctype html") or start:find("^%s*<html")
  local sum
  if etag:find("^%x+$") and #etag == 64 then sum = transfer.digest(file, "sha256", "") end
  if etag:find("^%x+$") and #etag == 40 then
    sum = transfer.digest(file, "sha1", ("blob %d\0"):format(size))
  end
  if sum == etag:lower() then return nil end
  if is_page then return "the server sent a web page in its place" end
  if size ~= (info.size or size) then return ("it has %d of %d bytes"):format(size, info.size) end
  return sum and ("its hash is %s, but should be %s"):format(sum, etag)
end

---Completes a partial download, or raises the cause. What a broken connection brought is kept, and
---what fails its check is not.
---@param info pretrained.FileInfo
---@param file file* open to append and to read
---@param name string for the progress bar
function remote.complete(info, file, name)
  local most, fruitless, cause = file:seek("end"), 0, nil
  while fruitless < MAX_FRUITLESS_TRIES do
    local is_resumed = file:seek("end") > 0
    cause = append_rest(info, file, name)
    assert(transfer.sync(file))
    if not cause then
      cause = check(info, file)
      if not cause then return end
      assert(transfer.truncate(file))
      if not is_resumed then break end
    end
    local size = file:seek("end")
    most, fruitless = math.max(most, size), size > most and 0 or fruitless + 1
  end
  error(cause, 0)
end

return remote
