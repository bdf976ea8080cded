---Telling the header from the titles above it, and from the data below it.
local cells = require("rekindle.data.csv.cells")
local rows = require("rekindle.data.csv.rows")
local tablex = require("pl.tablex")
local text = require("rekindle.data.csv.text")
local utils = require("pl.utils")

local header = {}

---What is compared when no column has exactly the name that was asked for.
---@param name string
---@return string
local function loosely(name)
  return (text.clean(name):lower():gsub("^[#%%] ?(.)", "%1"))
end

---The columns of that name: exactly, or else in any case.
---@param row rekindle.Row
---@param name string
---@return integer[]
function header.columns_named(row, name)
  local exact, loose, gist = {}, {}, loosely(name)
  for column, cell in ipairs(row) do
    if cell == name then exact[#exact + 1] = column end
    if loosely(cell) == gist then loose[#loose + 1] = column end
  end
  return #exact > 0 and exact or loose
end

---A row as names. NumPy writes them as a comment, with whatever separator the user typed.
---@param row rekindle.Row
---@param width integer
---@return rekindle.Row
local function as_names(row, width)
  local is_marked = rows.is_comment(row) or row[1]:find("^#%a")
  if not is_marked or row[1] == "#" and #row == width and row.width == width then return row end
  local names = tablex.copy(row)
  names[1] = row[1]:gsub("^[#%%/]+ ?", "")
  if names[1] == "" then table.remove(names, 1) end
  if #names == 1 and width > 1 then names = utils.split(names[1], "[,; ]+") end
  names.line, names.width, names.follows_blank = row.line, #names, row.follows_blank
  return names
end

---The first number of a row and its step, if the numbers, two or more, are evenly spaced.
---@param row rekindle.Row
---@return number? first
---@return number step
---@return integer count
local function progression(row)
  local values = {}
  for _, cell in ipairs(row) do
    values[#values + 1] = cells.number(cell, ".")
  end
  local step = values[2] and values[2] - values[1] or 1
  for i = 2, #values do
    if step == 0 or values[i] - values[i - 1] ~= step then return nil, 0, 0 end
  end
  return values[1], step, #values
end

---Whether a row's numbers may name the columns: 0, 1, 2... as pandas counts them, or years or
---wavelengths. They are evenly spaced, and the rows below are unlike them.
---@param layout rekindle.Layout
---@param row rekindle.Row
---@return boolean
local function may_be_names(layout, row)
  local first, step, count = progression(row)
  if not first then return false end
  local below, unlike, fractional = 0, 0, 0
  for _, other in ipairs(layout.main) do
    if other.line > row.line then
      local is_fractional = table.concat(other, " "):find("%d[.,]%d") ~= nil
      local other_first, other_step = progression(other)
      local is_like = other_first and other_step == step and math.abs(other_first - first) < 100
      below, unlike = below + 1, unlike + (is_like and 0 or 1)
      fractional = fractional + (is_fractional and 1 or 0)
    end
  end
  local is_whole = not table.concat(row, " "):find("%d[.,]%d")
  local stands_out = is_whole and below > 0 and fractional == below
  if first == 0 and step == 1 then return is_whole and (count > 2 or stands_out or row[1] == "") end
  local are_years = first >= 1900 and first <= 2100 and math.abs(step) <= 10
  if are_years then return is_whole and unlike == below and (count > 1 or stands_out) end
  return count >= 5 and stands_out and unlike == below
end

---How good a header a row makes: best with a name that the options use, or with many names.
---@param row rekindle.Row
---@param name? string
---@return number
local function merit(row, name)
  local distinct = tablex.makeset({ "", unpack(row, 1, math.min(#row, 1000)) })
  local is_named = name and header.columns_named(row, name)[1]
  return tablex.size(distinct) + (is_named and 2 ^ 20 or 0)
end

---Finds the first full row of data, and above it the row that makes the best header.
---@param layout rekindle.Layout
---@param sample rekindle.Row[]
---@param name? string of some column
---@return rekindle.Row? names
---@return rekindle.Row? first_full
local function survey(layout, sample, name)
  local best, best_merit, width = nil, 0, layout.width
  for i, row in ipairs(sample) do
    local names = as_names(row, width)
    local values, words = cells.census(names, layout.kinds)
    local is_comment, is_wide = rows.is_comment(row), names.width >= width
    if not is_comment and values > 0 and #row >= layout.usual_length then return best, row end
    local below = sample[i + 1]
    local is_above_table = below and below.width >= width and not below.follows_blank
    local is_short_by_one = #names == width - 1 and (width > 2 or row.quoted) and is_above_table
    local fits = is_comment and names.width == layout.raw_width
      or not is_comment and (is_wide and (#names > 1 or width == 1) or is_short_by_one)
    local is_named = name and header.columns_named(names, name)[1]
    if (fits or is_named and is_wide) and (words > 0 and values == 0 or is_named) then
      -- Of two that are as good, the second gives units, unless the first is a title.
      local is_apart = best and (best ~= sample[i - 1] or row.follows_blank)
      local worth = merit(names, name) + (is_comment and 0 or 0.5)
      if worth > best_merit or worth == best_merit and is_apart then
        best, best_merit = names, worth
      end
    end
  end
  return best, nil
end

---Whether a row below the header gives units: words above the numbers, and none above the text.
---@param layout rekindle.Layout
---@param row rekindle.Row
---@return boolean
local function gives_units(layout, row)
  local values, words = cells.census(row, layout.kinds)
  local seen, has_brackets = {}, false
  for column, cell in ipairs(row) do
    local is_bracketed = cell:find("^[%[(].*[%])]$") ~= nil
    if layout.kinds[column] == "text" and not (is_bracketed or cells.is_missing(cell)) then
      return false
    end
    seen[cell], has_brackets = not cells.is_missing(cell) or nil, has_brackets or is_bracketed
  end
  return values == 0 and words > 0 and (has_brackets or tablex.size(seen) > 1)
end

---Whether a row is a line drawn in text, as below the header of a query's result.
---@param row rekindle.Row
---@return boolean
function header.is_rule(row)
  local line = table.concat(row)
  return line:find("^[-=+:| ]*$") ~= nil and line:find("[-=][-=][-=]") ~= nil
end

---The first line of data, where there is no header. Rows that lack values may precede a full one.
---@param layout rekindle.Layout
---@param sample rekindle.Row[]
---@param first_full? rekindle.Row
---@return integer
local function start_of_data(layout, sample, first_full)
  local start = tablex.find(sample, first_full) or 1
  while start > 1 do
    local row = sample[start - 1]
    local values, words = cells.census(row, layout.kinds)
    local is_narrow = row.width < layout.raw_width
    local is_title = values == 0 and (words > 0 or is_narrow or sample[start].follows_blank)
      or is_narrow and (words > 0 or sample[start].follows_blank)
    if is_title or rows.is_comment(row) then break end
    start = start - 1
  end
  return start == 1 and 1 or sample[start].line
end

---Judges the first full row, when no row of words is above it.
---@param file rekindle.File
---@param layout rekindle.Layout
---@param row rekindle.Row
---@param name? string
---@return boolean
local function is_header(file, layout, row, name)
  if name and header.columns_named(row, name)[1] then return true end
  local words = select(2, cells.census(row, layout.kinds))
  local is_suspect = may_be_names(layout, row)
  if is_suspect and (words > 0 or row[1] == "") then return true end
  if is_suspect or words > 0 then
    file:fail("line %d may be a header or data: set header to true or false", row.line)
  end
  return false
end

---R's write.table leaves the column of row names out of the header.
---@param file rekindle.File
---@param layout rekindle.Layout
---@param names rekindle.Row
local function add_row_names(file, layout, names)
  local seen = {}
  for i, row in ipairs(layout.main) do
    local is_name = layout.kinds[1] == "text"
      or row.quoted and row.quoted[1]
      or row[1] == tostring(i)
    if not is_name or seen[row[1]] then
      local message =
        "line %d: the header has %d names for %d columns: add one, or set header to false"
      file:fail(message, names.line, #names, layout.width)
    end
    seen[row[1]] = true
  end
  table.insert(names, 1, "")
  names.width = #names
end

---@param file rekindle.File
---@param layout rekindle.Layout
---@param sample rekindle.Row[]
---@param wanted? boolean|integer[] the option: whether there is a header, or its lines
---@param name? string of some column
---@return rekindle.Row? names
---@return integer first_line of the data
function header.find(file, layout, sample, wanted, name)
  local names, first_full = survey(layout, sample, name)
  if type(wanted) == "table" then
    names = as_names(sample[1], layout.width)
  elseif wanted == false then
    names = nil
  elseif not names then
    local row = first_full or sample[1]
    names = (wanted or is_header(file, layout, row, name)) and row or nil
  end
  if not names then return nil, start_of_data(layout, sample, first_full) end
  if names.width == layout.width - 1 then add_row_names(file, layout, names) end
  if type(wanted) == "table" then return names, math.max(names.line, unpack(wanted)) + 1 end

  local last = names.line
  for _, row in ipairs(sample) do
    if row.line > last and not rows.is_comment(row) then
      if not (header.is_rule(row) or gives_units(layout, row)) then break end
      last = row.line
    end
  end
  return names, last + 1
end

return header
