---The text of a CSV file, in UTF-8. ICU tells the encoding and converts it.
local File = require("rekindle.data.file")
local foreign = require("torch.file.foreign")

---@class rekindle.Text: rekindle.File
---@field guess? string its encoding, if ICU is not sure of it

local text = {}

local PIECE = 2 ^ 16
local NO_EVIDENCE, SURE = 10, 100 -- degrees of ICU's confidence
local BEFORE = 1024 -- bytes of context that ICU gets; a multiple of any code unit

---The offset of the first byte that is not UTF-8 text.
---@param file rekindle.File
---@return integer?
local function first_invalid(file)
  local offset = 0
  while offset < file.size do
    local length = require("rekindle.charset").valid_length(file:read(offset, PIECE))
    if length == 0 then return offset end
    offset = offset + length
  end
end

---@param file rekindle.File
local function refuse_other_formats(file)
  local head = file:read(0, 512)
  local kind = foreign(head)
  if head:find("^\208\207\17\224") then
    kind = "a workbook"
  elseif head:find("^PAR1\21") then
    kind = "a Parquet file"
  elseif head:find('^%s*%[?%s*{%s*"') then
    kind = "JSON"
  elseif kind and (kind:find("text$") or head:find("^MATLAB") and not head:find("MAT%-file")) then
    kind = nil
  elseif head:find("^%s*<") and not head:find("^%s*<[!?hH]") then
    kind = nil -- a header such as <DATE>,<OPEN>
  end
  if kind then file:fail("it is not CSV, but %s", kind) end
end

---@param path string
---@param encoding? string
---@return rekindle.Text
function text.open(path, encoding)
  local charset, file = require("rekindle.charset"), File.open(path)
  if file:is_zip() then file = file:only_member() end
  refuse_other_formats(file)
  local invalid, confidence = not encoding and first_invalid(file), SURE
  if invalid then
    local start = math.max(invalid - invalid % BEFORE - BEFORE, 0)
    encoding, confidence = charset.detect(file:read(start, PIECE))
    if not encoding or confidence <= NO_EVIDENCE then
      encoding, confidence = "windows-1252", 0 -- ICU goes by words, and a table may have none
    end
  end
  if invalid and encoding == "UTF-8" then
    encoding = nil -- with stray bytes, which matter only in the columns that are used
  elseif invalid then
    file.name = ("%s (not UTF-8; taken for %s unless encoding is set)"):format(path, encoding)
  elseif encoding then
    file.name = ("%s (as %s)"):format(path, encoding)
  end
  if not encoding then
    return file --[[@as rekindle.Text]]
  end
  local converted = file:derive(function(_, target)
    return charset.convert(file.path, encoding, target)
  end) --[[@as rekindle.Text]]
  file:close()
  converted.guess = confidence < SURE and encoding or nil
  return converted
end

local INVISIBLE = { ["\239\187\191"] = "", ["\226\128\139"] = "" } -- U+FEFF, U+200B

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
