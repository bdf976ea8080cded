---Turning the cells of a sample into numbers and classes.
local cells = require("rekindle.data.csv.cells")
local sorted_keys = require("torch.support.sorted_keys")
local text = require("rekindle.data.csv.text")

---@class rekindle.Values
---@field layout rekindle.Layout
---@field settings table<string, any>
---@field decimal? rekindle.Mark nil until a cell needs one
---@field currencies table<integer, string> the first in each column
---@field labels? table<string|number, integer> the classes, numbered as given or as first seen
---@field label_count integer
---@field spellings table<string, string> of the classes, by their lower case
local Values = {}
Values.__index = Values

local NOT_ASCII, REPLACEMENT = "[\128-\255]", "\239\191\189"

---Refuses a target that may be an amount or a class: numbers that all end alike, such as "5 kg".
---@param layout rekindle.Layout
---@param column integer
local function refuse_amounts(layout, column)
  local first, unit = nil, nil
  for _, row in ipairs(layout.main) do
    if row.line >= layout.first_line and not cells.is_missing(row[column] or "") then
      local ending = row[column]:match("^%-?%d[%d.,]* ?(%D+)$")
      if not ending or ending ~= (unit or ending) then return end
      first, unit = first or row, ending
    end
  end
  if not first then return end
  local message = "is '%s' a number or a class? Remove the '%s', or set classes to true"
  layout:fail(first, column, message, first[column], unit)
end

---@param layout rekindle.Layout
---@param settings table<string, any>
---@return rekindle.Values
function Values.new(layout, settings)
  local self = setmetatable({ layout = layout, settings = settings, label_count = 0 }, Values)
  self.decimal, self.currencies, self.spellings = settings.decimal, {}, {}
  local wanted, targets = settings.classes, layout.targets
  local is_categorical = #targets == 1 and (layout.kinds[targets[1]] or "number") ~= "number"
  if wanted == nil and is_categorical then refuse_amounts(layout, targets[1]) end
  if wanted or wanted == nil and is_categorical then self.labels = {} end
  for number, label in ipairs(type(wanted) == "table" and wanted or {}) do
    self.labels[type(label) == "string" and text.clean(label) or label] = number
  end
  return self
end

---Finds the decimal mark, at the first cell that has a point or a comma. If that cell can be read
---with either, as 1,250 can, the first in the file that cannot settles it.
---@param row rekindle.Row
---@param column integer
---@return rekindle.Mark
function Values:find_decimal(row, column)
  local layout, cell = self.layout, row[column]
  local mark = cells.implied_mark(cell)
  if mark then return mark end
  -- Files with decimal commas mostly have semicolons. In others, only the first rows are searched.
  local is_point_usual = layout.dialect.delimiter ~= ";" and not cell:find(",")
  for other in layout:rows() do
    if is_point_usual and other.line > layout.main[#layout.main].line then break end
    for i, each in ipairs(other) do
      mark = layout.kinds[i] == "number" and cells.implied_mark(each) or nil
      if mark then return mark end
    end
  end
  return is_point_usual and "."
    or layout:fail(row, column, '\'%s\' has two readings: set decimal to "." or ","', cell)
end

---The value of a cell, if it is a number.
---@param row rekindle.Row
---@param column integer
---@return number?
function Values:parse(row, column)
  local cell = row[column] or ""
  if not self.decimal and cell:find("[.,]") and cells.is_number(cell) then
    self.decimal = self:find_decimal(row, column)
  end
  local value, unit = cells.number(cell, self.decimal or ".")
  if value and unit then
    self.currencies[column] = self.currencies[column] or unit
    if unit ~= self.currencies[column] then
      self.layout:fail(row, column, "'%s' is among values in %s", cell, self.currencies[column])
    end
  end
  return value
end

---@param row rekindle.Row
---@param column integer
---@return number
function Values:number(row, column)
  local layout, cell = self.layout, row[column] or ""
  local value = not self.settings.na[cell] and self:parse(row, column)
  if value then return value end
  local kind, lower = layout.kinds[column], cell:lower()
  value = (kind == "boolean" or lower == "true" or lower == "false") and cells.boolean(cell)
  if value then return value end
  if cells.is_missing(cell) or self.settings.na[cell] then
    return self.settings.missing
      or layout:fail(row, column, "the value is missing: fill it in, or set missing to a number")
  end
  local advice = ": correct it, or list it in na if it means a missing value"
  if cells.is_number(cell) then
    advice = (" with the decimal mark '%s', which decimal sets"):format(self.decimal)
  elseif kind == "text" then
    advice = ": name the column in ignore"
  elseif cells.count_kinds(row, layout.kinds) == 0 then
    advice = ": if the row is no sample, set skip, header or footer"
  end
  return layout:fail(row, column, "'%.80s' is not a number%s", cell, advice)
end

---Whether a double rounds a whole number, which matters where it is a target.
---@param cell string
---@param value number
---@return boolean
local function is_rounded(cell, value)
  local digits = math.abs(value) >= 2 ^ 53 and cell:match("^[+-]?0*(%d+)$")
  return digits and digits ~= ("%.0f"):format(math.abs(value)) or false
end

---Whether the text was decoded rightly: ICU is sure, or it has found the target's name.
---@return boolean
function Values:trusts_encoding()
  local target = self.settings.target
  return not self.layout.file.guess or type(target) == "string" and target:find(NOT_ASCII) ~= nil
end

---Checks a label that is not yet a class, and makes it one.
---@param row rekindle.Row
---@param column integer
---@param label string|number
function Values:add_class(row, column, label)
  local layout, cell = self.layout, row[column] or ""
  local is_quoted = row.quoted and row.quoted[column]
  local is_missing = layout.kinds[column] == "number" and cells.is_missing(cell)
    or cells.is_absent(cell) and not is_quoted
  if cell == "" then layout:fail(row, column, "the class is missing") end
  if is_missing or self.settings.na[cell] then
    layout:fail(row, column, "the class is missing; if '%s' is one, list it in classes", cell)
  elseif type(self.settings.classes) == "table" then
    layout:fail(row, column, "'%s' is none of the classes", cell)
  elseif cell:find(REPLACEMENT) or cell:find(NOT_ASCII) and not self:trusts_encoding() then
    layout:fail(row, column, "the class '%s' may be misread: set encoding", cell)
  end
  -- Single letters differ by their case, as in a set of handwritten ones.
  local key = #cell > 1 and cell:lower():gsub("%.$", "") or cell
  if self.spellings[key] then
    local message = "is '%s' the class '%s'? Spell them alike, or list both in classes"
    layout:fail(row, column, message, cell, self.spellings[key])
  end
  self.spellings[key], self.label_count = cell, self.label_count + 1
  self.labels[label] = self.label_count
end

---The value of a target, or the number in `labels` of its class.
---@param row rekindle.Row
---@param column integer
---@return number
function Values:target(row, column)
  local labels, cell = self.labels, row[column] or ""
  if not labels then
    local value = self:number(row, column)
    if not is_rounded(cell, value) then return value end
    return self.layout:fail(
      row,
      column,
      "%s is too large to keep exactly: set classes to true",
      cell
    )
  end
  local is_listed = type(self.settings.classes) == "table"
  local may_be_missing = not (is_listed or row.quoted and row.quoted[column])
    and cells.is_absent(cell)
  if labels[cell] and not may_be_missing then return labels[cell] end
  local value = (is_listed or self.layout.kinds[column] == "number") and self:parse(row, column)
  local label = value and not is_rounded(cell, value) and value or cell
  if not labels[label] or may_be_missing then self:add_class(row, column, label) end
  return labels[label]
end

---The names of the classes, sorted unless they were given, and the index there of each label.
---@return any[]? classes
---@return integer[]? indices
function Values:classes()
  if not self.labels then return nil end
  local is_listed = type(self.settings.classes) == "table"
  local classes, indices = is_listed and self.settings.classes or sorted_keys(self.labels), {}
  for index, label in ipairs(classes) do
    indices[is_listed and index or self.labels[label]] = index
  end
  return classes, indices
end

return Values
