---The text of a CSV file, in UTF-8. ICU tells the encoding and converts it.
local File = require("rekindle.data.file")
local foreign = require("torch.file.foreign")

---@class rekindle.Text: rekindle.File
---@field guess? string its encoding, if ICU is not sure of it
---@field offset integer where reading starts, in bytes
---@field line integer there

local text = {}

local CHUNK = 2 ^ 16
local NO_EVIDENCE, SURE = 10, 100 -- degrees of ICU's confidence
local BLOCK = 1024 -- bytes; a multiple of any code unit
local BYTE_ORDER_MARK, ZERO_WIDTH_SPACE = "\239\187\191", "\226\128\139"
local INVISIBLE = { [BYTE_ORDER_MARK] = "", [ZERO_WIDTH_SPACE] = "" }

---The offset of the first byte that is not UTF-8 text.
---@param file rekindle.File
---@return integer?
local function first_invalid(file)
  local offset = 0
  while offset < file.size do
    local length = require("rekindle.charset").valid_length(file:read(offset, CHUNK))
    if length == 0 then return offset end
    offset = offset + length
  end
end

---@param file rekindle.File
---@param is_prose? boolean
local function refuse_other_formats(file, is_prose)
  local head = file:read(0, 512)
  local kind = foreign(head)
  if head:find("^\208\207\17\224") then
    kind = "a workbook"
  elseif head:find("^PAR1\21") then
    kind = "a Parquet file"
  elseif is_prose and not head:find("%z") then
    kind = nil
  elseif head:find('^%s*%[?%s*{%s*"') then
    kind = "JSON"
  elseif kind and (kind:find("text$") or head:find("^MATLAB") and not head:find("MAT%-file")) then
    kind = nil
  elseif head:find("^%s*<") and not head:find("^%s*<[!?hH]") then
    kind = nil -- a header such as <DATE>,<OPEN>
  end
  if kind then file:fail("it is not %s, but %s", is_prose and "text" or "CSV", kind) end
end

---The encoding of a file that is not UTF-8, and whether that is certain.
---@param file rekindle.File
---@return string? encoding
---@return boolean? is_certain
local function detect(file)
  local invalid = first_invalid(file)
  if not invalid then return nil end
  local start = math.max(invalid - invalid % BLOCK - BLOCK, 0)
  local encoding, confidence = require("rekindle.charset").detect(file:read(start, CHUNK))
  if encoding == "UTF-8" then return nil end -- its stray bytes matter only in a column that is used
  -- ICU goes by words, and a table may have none.
  if not encoding or confidence <= NO_EVIDENCE then return "windows-1252", false end
  return encoding, confidence == SURE
end

---@param path string
---@param given? string the encoding
---@param is_prose? boolean whether any text will do, however it starts
---@return rekindle.Text
function text.open(path, given, is_prose)
  local file = File.open(path)
  if file:is_archive() then file = file:only_member() end
  refuse_other_formats(file, is_prose)
  local encoding, is_certain = given, true ---@type string?, boolean?
  if not given then
    encoding, is_certain = detect(file)
  end
  if encoding then
    local note = given and "as %s" or "not UTF-8; taken for %s unless encoding is set"
    local raw = file
    raw.name = ("%s (%s)"):format(path, note:format(encoding))
    file = raw:derive(function(_, target)
      return require("rekindle.charset").convert(raw.path, encoding, target)
    end)
    raw:close()
  end
  ---@cast file rekindle.Text
  file.guess = not is_certain and encoding or nil
  file.offset, file.line = file:read(0, 3) == BYTE_ORDER_MARK and 3 or 0, 1
  return file
end

---Makes reading start at a later line, whatever the lines before it hold.
---@param file rekindle.Text
---@param line integer
function text.skip_to(file, line)
  while file.line < line and file.offset < file.size do
    local piece = file:read(file.offset, BLOCK + 2)
    local stop = piece:sub(1, BLOCK):find("[\r\n]")
    local ending = stop and piece:match("^\r?\r?\n", stop) or "\r"
    file.offset = file.offset + (stop and stop - 1 + #ending or BLOCK)
    file.line = file.line + (stop and 1 or 0)
  end
end

---Text as it is compared: accents composed, white space single, and none at the ends.
---@param cell string
---@return string
function text.clean(cell)
  if cell:find("[\128-\255]") then
    cell = require("rekindle.charset").normalize(cell)
    cell = cell:gsub("[\226\239]..", INVISIBLE):gsub("\194\160", " ")
  end
  return (cell:gsub("[%s%z\26]+", " "):gsub("^ ", ""):gsub(" $", ""))
end

return text
