---What the text of a cell means: a number as spreadsheets write it, a boolean, or a missing value.
local Set = require("pl.Set")

local cells = {}

---@alias rekindle.Mark "."|"," the decimal mark

local OTHER_MARK = { ["."] = ",", [","] = "." }
local TYPOGRAPHY =
  { ["−"] = "-", ["–"] = "-", ["’"] = "'", ["\226\128\175"] = " ", ["\226\128\137"] = " " }
-- stylua: ignore
local UNITS = Set({
  "%", "$", "€", "£", "¥", "￥", "₹", "₽", "₩", "₺", "₪", "R$", "US$", "zł", "Kč", "kr", "kr.",
  "CHF", "EUR", "USD", "GBP",
})
local INFINITIES = Set({ "inf", "infinity", "∞" })
-- stylua: ignore
local BOOLEANS = {
  ["true"] = 1, yes = 1, t = 1, wahr = 1, vrai = 1, verdadero = 1, verdadeiro = 1, vero = 1,
  ["false"] = 0, no = 0, f = 0, falsch = 0, faux = 0, falso = 0,
}
---Missing in any column, as spelt here. A class may well be called "Na", "none" or "-".
local ABSENT = Set({ "", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?" })
---Missing among numbers, in any case.
-- stylua: ignore
local MISSING_NUMBERS = Set({
  "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "missing", "-", "--",
  "–", "—", ".", "..", "1.#qnan", "-1.#qnan", "1.#ind", "-1.#ind", "#na", "#n/a", "#nv", "#n/d",
})

---A finite number as C writes it. Lua also reads hexadecimal, binary, "inf" and "nan".
---@param text string
---@return number?
function cells.plain(text)
  local value = tonumber(text)
  if not value or value - value ~= 0 then return nil end
  local second, third = text:byte(2, 3)
  local is_decimal = (second or 0) <= 57 and (third or 0) <= 57 or not text:find("[xXbB]")
  return is_decimal and value or nil
end

---Whether digits are grouped in threes, or as in India, by one kind of separator.
---@param whole string
---@return boolean
local function is_well_grouped(whole)
  local separator = whole:match("%D")
  if not separator then return true end
  local shape = whole:find("^[1-9]") and whole:gsub("%d", "0"):gsub("[" .. separator .. "]", ",")
  if not shape then return false end
  return shape:gsub("^00?0?", ""):gsub(",000", "") == ""
    or separator == "," and shape:gsub(",000$", "x"):gsub("^00?", ""):gsub(",00", "") == "x"
end

---Takes the sign and the unit off a number: "-$5", "$(5)", "5 %", "5-".
---@param text string
---@return string? digits
---@return integer sign
---@return string? unit
local function strip_sign_and_unit(text)
  local before, digits, after = text:match("^([^%d.]*)(.*%d%.?)(%D*)$")
  if not digits then return nil, 1 end
  local around = before .. after
  local signs, unit = around:gsub("[^()+-]", ""), around:gsub("[ ()+-]", "")
  local sign = (signs == "" or signs == "+" and before:find("+", 1, true)) and 1
    or (signs == "-" or signs == "()" and before:find("%(") and after:find("%)")) and -1
  if not sign or unit ~= "" and not UNITS[unit] or before:find("%%") then return nil, 1 end
  return digits, sign, unit ~= "" and unit or nil
end

---The value of a cell, if it is a number with this decimal mark.
---@param text string
---@param mark rekindle.Mark
---@return number?
---@return string? unit a currency, or "%", which the value has been divided for
function cells.number(text, mark)
  local other = OTHER_MARK[mark]
  local value = (mark == "." or not text:find(".", 1, true)) and cells.plain(text)
    or mark == "," and text:find("^%-?%d+,%d+$") and cells.plain((text:gsub(",", ".")))
  if value then return value end
  if #text > 400 then return nil end
  text = (text:match('^="(.*)"$') or text):gsub("\226..", TYPOGRAPHY)
  if INFINITIES[text:lower():gsub("^[+-]", "")] then
    return text:find("^%-") and -math.huge or math.huge
  end
  -- The accounting format of spreadsheets writes zero as a dash beside the currency.
  local currency = text:match("^(%D-) *%-$") or text:match("^%- *(%D+)$")
  if UNITS[currency] and currency ~= "%" then return 0, currency end
  local digits, sign, unit = strip_sign_and_unit(text)
  if not digits then return nil end
  local whole, rest = digits:match("^([%d '" .. other .. "]*)(.*)")
  if not is_well_grouped(whole) or rest:find(other, 1, true) then return nil end
  rest = rest:gsub(",", "."):gsub("[dD]([+-])", "e%1") -- Fortran writes 1.5D+03
  value = cells.plain(whole:gsub("%D", "") .. rest .. (unit == "%" and "e-2" or ""))
  return value and sign * value, unit
end

---@param text string
---@return boolean
function cells.is_number(text)
  return (cells.number(text, ".") or cells.number(text, ",")) ~= nil
end

---The decimal mark that a cell implies, because it is a number with that mark only.
---@param text string
---@return rekindle.Mark?
function cells.implied_mark(text)
  if not text:find("[.,]") then return nil end
  local point, unit = cells.number(text, ".")
  local is_money_in_thousands = (unit == "$" or unit == "£") and text:find(",")
  local comma = not is_money_in_thousands and cells.number(text, ",")
  return point and not comma and "." or comma and not point and "," or nil
end

---@param text string
---@return (0|1)?
function cells.boolean(text)
  return BOOLEANS[text:lower()]
end

---Whether a cell is missing in a column of text. Spreadsheets' errors, such as #DIV/0!, are too.
---@param text string
---@return boolean
function cells.is_absent(text)
  return ABSENT[text] or text == "#N/A" or text:find("^#%u[%u%d/]*[!?]$") ~= nil
end

---Whether a cell is missing in a column of numbers.
---@param text string
---@return boolean
function cells.is_missing(text)
  return cells.is_absent(text) or MISSING_NUMBERS[text:lower()] or false
end

---@alias rekindle.CellKind "number"|"boolean"|"text"

---@param text string
---@return rekindle.CellKind? kind nil if it is missing
function cells.kind(text)
  if cells.is_number(text) then return "number" end
  return cells.boolean(text) and "boolean" or not cells.is_missing(text) and "text" or nil
end

---Counts the values (numbers or booleans) and the words in a row, skipping the columns of text.
---@param row rekindle.Row
---@param kinds rekindle.CellKind[] of the columns; without one, any kind of value counts
---@return integer values
---@return integer words
function cells.count_kinds(row, kinds)
  local values, words = 0, 0
  for column, cell in ipairs(row) do
    local kind = kinds[column] ~= "text" and cells.kind(cell)
    if kind == "number" or kind == "boolean" and (kinds[column] or kind) == kind then
      values = values + 1
    elseif kind then
      words = words + 1
    end
  end
  return values, words
end

return cells
