---Numbers as spreadsheets write them.
local numbers = {}

local OTHER_MARK = { ["."] = ",", [","] = "." }
local SPELLINGS =
  { ["\226\136\146"] = "-", ["\226\128\175"] = " ", ["\226\128\137"] = " ", ["\226\128\153"] = "'" }

---@param text string
---@return number?
local function plain(text)
  local value = not text:find("[^%d.eE+-]") and tonumber(text)
  return value and math.abs(value) < math.huge and value or nil
end

---The value of a cell, if it is a finite number with this decimal mark. Thousands may be set off
---by the other mark, a space or an apostrophe.
---@param text string
---@param mark "."|","
---@return number?
function numbers.parse(text, mark)
  local value = mark == "." and plain(text)
  if value then return value end
  local sign, whole, rest =
    text:gsub("\226..", SPELLINGS):match("^([+-]?)([%d '" .. OTHER_MARK[mark] .. "]*)(.*)")
  local separator, groups = whole:match("%D"), whole:match("^[1-9]%d?%d?(%D.*)")
  if separator and not (groups and groups:gsub("[" .. separator .. "]%d%d%d", "") == "") then
    return nil
  end
  if rest:find(OTHER_MARK[mark], 1, true) then return nil end
  return plain(sign .. whole:gsub("%D", "") .. rest:gsub(",", "."))
end

---@param text? string
---@return boolean
function numbers.is_number(text)
  return text ~= nil and (numbers.parse(text, ".") or numbers.parse(text, ",")) ~= nil
end

---The decimal mark that a cell proves, by being a number with that one only.
---@param text string
---@return ("."|",")?
function numbers.proof(text)
  local point, comma = numbers.parse(text, "."), numbers.parse(text, ",")
  return point and not comma and "." or comma and not point and "," or nil
end

return numbers
