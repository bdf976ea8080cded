---Working out from the first rows where a table starts and what its columns are.
local numbers = require("rekindle.data.csv.numbers")
local rows = require("rekindle.data.csv.rows")

---@class rekindle.Layout
---@field delimiter string
---@field decimal? "."|"," nil while nothing shows it
---@field header? rekindle.Row
---@field first_line integer of the data
---@field width integer
---@field is_padded? boolean whether an empty last column may have gone unseen
---@field inputs integer[]
---@field targets integer[]
---@field numeric boolean[] whether each column holds mostly numbers

---The cells that stand for a missing value, in lower case.
local MISSING = { [""] = 1, na = 1, ["n/a"] = 1, ["#n/a"] = 1, nan = 1, null = 1, ["?"] = 1 }

local layout = {}

---@param cell? string
---@return boolean
function layout.is_missing(cell)
  return cell == nil or MISSING[cell:lower()] ~= nil
end

---@param value any
---@return any[]
local function as_list(value)
  return type(value) == "table" and value or { value }
end

---Judges by the later half of the sample, which is past any titles.
---@param sample rekindle.Row[]
---@return boolean[]
local function numeric_columns(sample)
  local votes, numeric = {}, {}
  for i = math.floor(#sample / 2) + 1, #sample do
    for column, cell in ipairs(sample[i]) do
      local vote = numbers.is_number(cell) and 1 or layout.is_missing(cell) and 0 or -1
      votes[column] = (votes[column] or 0) + vote
      numeric[column] = votes[column] >= 0
    end
  end
  return numeric
end

---How many numbers a row has in the numeric columns, and how many words.
---@param row rekindle.Row
---@param numeric boolean[]
---@return integer values
---@return integer words
local function census(row, numeric)
  local values, words = 0, 0
  for column, cell in ipairs(row) do
    if numeric[column] and numbers.is_number(cell) then
      values = values + 1
    elseif numeric[column] and not layout.is_missing(cell) then
      words = words + 1
    end
  end
  return values, words
end

---The columns of that name: exactly, or else in any case.
---@param row rekindle.Row
---@param name string
---@return integer[]
local function columns_named(row, name)
  local exact, loose = {}, {}
  for column, cell in ipairs(row) do
    if cell == name then exact[#exact + 1] = column end
    if cell:lower():gsub("^# ?", "") == name:lower() then loose[#loose + 1] = column end
  end
  return #exact > 0 and exact or loose
end

---Whether a row is 0, 1, 2..., as pandas names the columns of a bare array.
---@param row rekindle.Row
---@return boolean
local function counts_columns(row)
  for column, cell in ipairs(row) do
    if cell ~= tostring(column - 1) then return false end
  end
  return #row > 2
end

---The header, if any, and the first line of data. Titles are the narrower rows above them.
---@param file rekindle.File
---@param sample rekindle.Row[]
---@param numeric boolean[]
---@param settings table<string, any>
---@return rekindle.Row? header
---@return integer first_line
local function find_start(file, sample, numeric, settings)
  local wanted, width = settings.header, rows.usual_width(sample)
  local name = as_list(settings.target)[1] or as_list(settings.inputs)[1]
  local first_line
  for _, row in ipairs(sample) do
    local is_named = wanted ~= false and type(name) == "string" and columns_named(row, name)[1]
    if type(wanted) == "number" then
      if row.line >= wanted then return row, row.line + 1 end
    elseif is_named and #row >= width then
      return row, row.line + 1
    end
  end
  for _, row in ipairs(sample) do
    local values, words = census(row, numeric)
    if #row >= width and not (row[1]:find("^#") and wanted == false) then
      if wanted or wanted == nil and values == 0 and words > 0 then return row, row.line + 1 end
      if wanted == nil and (words > 0 or counts_columns(row)) then
        file:fail("line %d may be a header or data: set header to true or false", row.line)
      end
      return nil, first_line or row.line
    end
    if values > 0 and words == 0 then first_line = first_line or row.line end
  end
  return nil, 1
end

---@param file rekindle.File
---@param found rekindle.Layout
---@param wanted any a name or a number, or a list of them
---@return integer[]
local function resolve(file, found, wanted)
  local columns, header = {}, found.header
  for i, name in ipairs(as_list(wanted)) do
    if type(name) == "number" then
      columns[i] = name < 0 and found.width + 1 + name or name
      if name < 0 and found.is_padded then
        file:fail("the rows end with an empty cell, so column %d is unclear: count from 1", name)
      elseif columns[i] < 1 or columns[i] > found.width or name % 1 ~= 0 then
        file:fail("there is no column %s among %d", name, found.width)
      end
    elseif not header then
      file:fail("there is no header above line %d to name a column '%s'", found.first_line, name)
    else
      local matches = columns_named(header, tostring(name))
      if #matches ~= 1 then
        local message = "line %d: %d columns are named '%s' among %s"
        file:fail(message, header.line, #matches, name, table.concat(header, ", "):sub(1, 500))
      end
      columns[i] = matches[1]
    end
  end
  return columns
end

---All columns but the targets, those to ignore, and those with no name, such as pandas's index.
---@param file rekindle.File
---@param found rekindle.Layout
---@param sample rekindle.Row[]
---@param ignored any
---@return integer[]
local function other_columns(file, found, sample, ignored)
  local is_input, columns = {}, {}
  for _, row in ipairs(found.header and { found.header } or sample) do
    for column, cell in ipairs(row) do
      is_input[column] = is_input[column] or cell ~= "" or column > 1 and is_input[column - 1]
    end
  end
  for _, list in ipairs({ found.targets, resolve(file, found, ignored) }) do
    for _, column in ipairs(list) do
      is_input[column] = false
    end
  end
  for column = 1, found.width do
    if is_input[column] then columns[#columns + 1] = column end
  end
  return columns
end

---@param found rekindle.Layout
---@param sample rekindle.Row[]
---@return ("."|",")?
local function find_decimal(found, sample)
  for _, row in ipairs(sample) do
    for _, column in ipairs(row.line >= found.first_line and found.inputs or {}) do
      local mark = numbers.proof(row[column] or "")
      if mark then return mark end
    end
  end
end

---@param file rekindle.File
---@param settings table<string, any>
---@return rekindle.Layout
function layout.find(file, settings)
  local head = file:read(0, 1024) or ""
  if head:find("^PK\3\4") or head:find("^\208\207\17\224") then
    file:fail("it is a workbook or an archive: save it as CSV")
  elseif head:find("%z") then
    local line = select(2, head:match("^%Z*"):gsub("\n", "")) + 1
    file:fail("line %d has a zero byte, as in UTF-16: save it as CSV in UTF-8", line)
  end
  local delimiter = settings.delimiter or rows.delimiter(file)
  local sample = rows.sample(file, delimiter)
  if sample[1] and sample[1][1]:find("^sep=") then table.remove(sample, 1) end
  if #sample == 0 then file:fail("it has no rows") end

  local numeric = numeric_columns(sample)
  local header, first_line = find_start(file, sample, numeric, settings)
  local found = {
    delimiter = delimiter,
    header = header,
    first_line = first_line,
    width = header and #header or rows.usual_width(sample),
    numeric = numeric,
    is_padded = not header and sample[#sample].is_padded,
  }
  found.targets = resolve(file, found, settings.target)
  found.inputs = settings.inputs and resolve(file, found, settings.inputs)
    or other_columns(file, found, sample, settings.ignore)
  if #found.inputs == 0 then file:fail("no column is left for the inputs") end
  found.decimal = settings.decimal or find_decimal(found, sample)
  return found
end

return layout
