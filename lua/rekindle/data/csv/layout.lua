---Working out from the first rows where a table starts, and what its columns are for.
local cells = require("rekindle.data.csv.cells")
local dialect = require("rekindle.data.csv.dialect")
local header = require("rekindle.data.csv.header")
local rows = require("rekindle.data.csv.rows")
local tablex = require("pl.tablex")

---@class rekindle.Layout
---@field file rekindle.Text
---@field dialect rekindle.Dialect
---@field main rekindle.Row[] those of the first rows that are as wide as most
---@field raw_width integer of those rows, with any empty cells at their end
---@field usual_length integer of those rows, without such cells
---@field width integer the number of columns
---@field kinds rekindle.CellKind[] what each column mostly holds
---@field first_text? integer the first column of text
---@field header? rekindle.Row
---@field first_line integer of the data
---@field inputs integer[]
---@field targets integer[]
---@field last_used integer the last column among those
---@field margins integer[] the columns that are left out for having neither a name nor values
local Layout = {}
Layout.__index = Layout

---@param value any
---@return any[]
local function as_list(value)
  return type(value) == "table" and value or { value }
end

---@param row rekindle.Row
---@param column integer
---@param format string
---@param ... any
---@return any never so that it can follow an `or`
function Layout:fail(row, column, format, ...)
  local name = self.header and self.header[column] or ""
  local place = ("line %d, column %d%s"):format(row.line, column, name:gsub(".+", " (%0)"))
  return self.file:fail("%s: %s", place, format:format(...))
end

---Iterates over the rows below the header.
---@return fun(): rekindle.Row?
function Layout:rows()
  return rows.each(self.file, self.dialect, self.first_line)
end

---Finds the width of the table, and what its columns hold. The first half of the rows may be
---titles, so it counts only for a column that is empty in the second half.
---@param data_rows rekindle.Row[]
function Layout:measure(data_rows)
  self.raw_width, self.main = dialect.main_rows(data_rows)
  local main, lengths = self.main, {}
  for i, row in ipairs(main) do
    lengths[i] = #row
  end
  table.sort(lengths)
  self.width, self.usual_length = lengths[#main], lengths[math.floor(#main / 2) + 1]
  self.kinds = {}
  for column = 1, self.raw_width do
    local votes, best = { number = 0, boolean = 0, text = 0 }, "number"
    for i = #main, math.min(2, #main), -1 do
      if i <= #main / 2 and votes[best] > 0 then break end
      local kind = cells.kind(main[i][column] or "")
      if kind then votes[kind] = votes[kind] + 1 end
      best = votes.number >= math.max(votes.boolean, votes.text) and "number"
        or votes.text == 0 and "boolean"
        or "text"
    end
    self.kinds[column] = best
  end
  self.first_text = tablex.find(self.kinds, "text")
end

---@param wanted any a name or a number, or a list of them
---@return integer[]
function Layout:resolve(wanted)
  local columns, file, names = {}, self.file, self.header
  local exactly = {}
  for column, name in ipairs(names or {}) do
    exactly[name] = exactly[name] or {}
    table.insert(exactly[name], column)
  end
  for i, name in ipairs(as_list(wanted)) do
    if type(name) == "number" then
      columns[i] = name < 0 and self.width + 1 + name or name
      if name < 0 and not names and self.raw_width > self.width then
        file:fail("the rows end with an empty cell, so column %d is unclear: count from 1", name)
      elseif columns[i] < 1 or columns[i] > self.width or name % 1 ~= 0 then
        file:fail("there is no column %s among %d; a name is a string", name, self.width)
      end
    elseif not names then
      file:fail("there is no header above line %d to name a column '%s'", self.first_line, name)
    else
      local matches = exactly[name] or header.columns_named(names, name)
      if #matches ~= 1 then
        local message = "line %d: %d columns are named '%s' among %s"
        file:fail(message, names.line, #matches, name, table.concat(names, ", "):sub(1, 500))
      end
      columns[i] = matches[1]
    end
  end
  return columns
end

---@param column integer
---@return boolean
function Layout:is_empty_column(column)
  for _, row in ipairs(self.main) do
    if row.line >= self.first_line and (row[column] or "") ~= "" then return false end
  end
  return true
end

---Whether a column is the index that pandas or R wrote, by the name that it has when read back.
---@param name string
---@return boolean
local function names_index(name)
  return name == "" or name == "...1" or name:find("^Unnamed: 0[.%d]*$") ~= nil
end

---Takes as inputs all columns but the targets, those to ignore, an index at the left, and margins.
---@param ignored integer[]
function Layout:choose_default_inputs(ignored)
  local is_taken = tablex.makeset(tablex.insertvalues(ignored, self.targets))
  local is_at_left = true
  for column = 1, self.width do
    local name = self.header and (self.header[column] or "")
    local is_margin = (name == "" or not name and is_at_left) and self:is_empty_column(column)
    is_at_left = is_at_left and (is_margin or name ~= nil and names_index(name))
    if not is_taken[column] and (is_margin or not is_at_left) then
      table.insert(is_margin and self.margins or self.inputs, column)
    end
  end
end

---The first name by which the options refer to a column.
---@param settings table<string, any>
---@return string?
local function some_name(settings)
  for _, option in ipairs({ "target", "inputs", "ignore" }) do
    for _, name in ipairs(as_list(settings[option])) do
      if type(name) == "string" then return name end
    end
  end
end

---@param file rekindle.Text
---@param settings table<string, any>
---@return rekindle.Layout
return function(file, settings)
  local self = setmetatable({ file = file, inputs = {}, margins = {} }, Layout)
  self.dialect = dialect.find(file, settings)
  local sample, data_rows = rows.sample(file, self.dialect)
  if #sample == 0 then file:fail("it has no rows") end
  self:measure(data_rows)

  self.header, self.first_line = header.find(self, sample, settings.header, some_name(settings))
  if self.header then
    self.width = math.max(#self.header, math.min(self.width, self.header.width))
  end
  self.targets = self:resolve(settings.target)
  if settings.inputs then
    self.inputs = self:resolve(settings.inputs)
  else
    self:choose_default_inputs(self:resolve(settings.ignore))
  end
  if #self.inputs == 0 then file:fail("no column is left for the inputs") end
  self.last_used = tablex.reduce(math.max, self.targets, tablex.reduce(math.max, self.inputs))
  return self
end
