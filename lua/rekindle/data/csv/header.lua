---Finds the header row, between any titles above it and the data below it.
local cells = require("rekindle.data.csv.cells")
local rows = require("rekindle.data.csv.rows")
local tablex = require("pl.tablex")
local text = require("rekindle.data.csv.text")
local utils = require("pl.utils")

local header = {}

local NAME_BONUS = 2 ^ 22 -- a score above any count of names
---Words that head a column of text, and that no sample has there.
local TYPICAL_NAMES = tablex.makeset({ "label", "class", "target", "name", "id" })

---A name without its case, or a comment mark before it.
---@param name string
---@return string
local function fold_name(name)
  return (text.clean(name):lower():gsub("^[#%%] ?(.)", "%1"))
end

---The columns of that name, in any case.
---@param row rekindle.Row
---@param name string
---@return integer[]
function header.columns_named(row, name)
  local columns, key = {}, fold_name(name)
  for column, cell in ipairs(row) do
    if fold_name(cell) == key then columns[#columns + 1] = column end
  end
  return columns
end

---A row as names. NumPy writes them as a comment, with whatever separator the user typed.
---@param row rekindle.Row
---@param width integer
---@return rekindle.Row
local function as_names(row, width)
  local is_marked = rows.is_comment(row) or row[1]:find("^#%a") and not cells.is_missing(row[1])
  if not is_marked or row[1] == "#" and #row == width then return row end
  local names = tablex.copy(row)
  names[1] = row[1]:gsub("^[#%%/]+ ?", "")
  if names[1] == "" then table.remove(names, 1) end
  if #names == 1 and width > 1 then names = utils.split(names[1], "[,; ]+") end
  names.line, names.width, names.follows_blank = row.line, #names, row.follows_blank
  return names
end

---The numbers of a row, if they only rise or only fall.
---@param row rekindle.Row
---@return number[]?
local function monotonic_numbers(row)
  local values = {}
  for _, cell in ipairs(row) do
    local value, count = cells.number(cell, "."), #values
    local step = value and count > 0 and value - values[count]
    if step == 0 or step and count > 1 and (step > 0) ~= (values[2] > values[1]) then return nil end
    values[count + 1] = value
  end
  return values[1] and values
end

---@param row rekindle.Row
---@return boolean
local function has_fraction(row)
  return table.concat(row, " "):find("%d[.,]%d") ~= nil
end

---Whether a row's numbers may name the columns: 0, 1, 2... as pandas counts them, or years or
---wavelengths. They are in order, and the rows below are unlike them.
---@param layout rekindle.Layout
---@param row rekindle.Row
---@return boolean
local function may_be_names(layout, row)
  local values = monotonic_numbers(row)
  if not values then return false end
  local count, first, last, is_whole = #values, values[1], values[#values], not has_fraction(row)
  local below = tablex.filter(layout.main, function(other)
    return other.line > row.line
  end)
  local is_alone_whole = is_whole and #below > 0 and #tablex.filter(below, has_fraction) == #below
  if is_whole and first == 0 and last == count - 1 then
    return count > 2 or is_alone_whole or row[1] == ""
  end
  for _, other in ipairs(below) do
    local others = monotonic_numbers(other)
    if others and math.abs(others[1] - first) < 100 then return false end
  end
  local are_years = is_whole and math.min(first, last) >= 1900 and math.max(first, last) <= 2100
  if are_years then return count > 1 or is_alone_whole end
  return count >= 8 and #below > 0 or count >= 5 and is_alone_whole
end

---How good a header a row makes, or 0 if it is none. The best has a name that the options use,
---then no numbers, then the most different names, and then is no comment.
---@param layout rekindle.Layout
---@param row rekindle.Row
---@param below? rekindle.Row
---@param name? string
---@return number
local function header_score(layout, row, below, name)
  local width, is_comment = layout.width, rows.is_comment(row)
  local names = as_names(row, width)
  local values, words = cells.count_kinds(names, layout.kinds)
  local is_named = name ~= nil and names.width >= width - 1 and header.columns_named(names, name)[1]
  local fits = names.width >= width and #names >= math.max(width - 1, math.min(width, 2))
  if is_comment then
    fits = names.width == width
  elseif names.width == width - 1 then -- it may lack the column of row names
    local is_above_table = below ~= nil and below.width >= width and not below.follows_blank
    fits = is_above_table and (width > 2 or row.quoted ~= nil)
  end
  is_named = is_named and (fits or names.width >= width)
  if not (is_named or fits and words > 0 and values == 0) then return 0 end
  local distinct = {}
  for _, cell in ipairs(names) do
    distinct[cell] = cell ~= "" or nil
  end
  local points = tablex.size(distinct) + (is_comment and 0 or 0.5)
  return points + (is_named and NAME_BONUS or 0) + (values == 0 and NAME_BONUS / 2 or 0)
end

---Finds the first full row of data, and the row above it that makes the best header. A header with
---the name is also sought below, since settings above a narrow table look like data.
---@param layout rekindle.Layout
---@param sample rekindle.Row[]
---@param name? string of some column
---@return rekindle.Row? best
---@return rekindle.Row? first_full
local function find_candidates(layout, sample, name)
  local best, best_score, first_full = nil, 0, nil
  for i, row in ipairs(sample) do
    local has_values = not rows.is_comment(row) and cells.count_kinds(row, layout.kinds) > 0
    if has_values and #row >= layout.usual_length then
      first_full = first_full or row
      if not name or best_score >= NAME_BONUS then break end
    else
      local points = header_score(layout, row, sample[i + 1], name)
      -- Of two that are as good, the second gives units, unless the first is a title.
      local wins_tie = best and (row.follows_blank or rows.is_comment(best))
      local is_better = points > best_score or points == best_score and wins_tie
      if is_better and (not first_full or points >= NAME_BONUS and not has_values) then
        best, best_score, first_full = row, points, nil
      end
    end
  end
  return best, first_full
end

---Whether a row below the header gives units: words above the numbers, and none above the text.
---@param layout rekindle.Layout
---@param row rekindle.Row
---@return boolean
local function gives_units(layout, row)
  local values, words = cells.count_kinds(row, layout.kinds)
  local seen, has_brackets = {}, false
  for column, cell in ipairs(row) do
    local is_bracketed = cell:find("^[%[(].*[%])]$") ~= nil
    if layout.kinds[column] == "text" and not (is_bracketed or cells.is_missing(cell)) then
      return false
    end
    seen[cell], has_brackets = not cells.is_missing(cell) or nil, has_brackets or is_bracketed
  end
  return values == 0
    and words > 0
    and (has_brackets or layout.first_text ~= nil or tablex.size(seen) > 1)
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
---@return integer line
---@return rekindle.Row? title the one right above it
local function start_of_data(layout, sample, first_full)
  local start = first_full or sample[1]
  for i = (tablex.find(sample, start) or 1) - 1, 1, -1 do
    local row = sample[i]
    local values, words = cells.count_kinds(row, layout.kinds)
    local is_narrow = row.width < layout.raw_width
    local is_title = values == 0 and (words > 0 or is_narrow or start.follows_blank)
      or is_narrow and (words > 0 or start.follows_blank)
    if not rows.is_comment(row) then
      if is_title then return start.line, not start.follows_blank and row or nil end
      start = row
    end
  end
  return 1, nil
end

---@param layout rekindle.Layout
---@param row rekindle.Row
---@return boolean
local function has_typical_name(layout, row)
  for column, cell in ipairs(row) do
    if layout.kinds[column] == "text" and TYPICAL_NAMES[cell:lower()] then return true end
  end
  return false
end

---Judges the first full row, when no row of words is above it.
---@param layout rekindle.Layout
---@param row rekindle.Row
---@param name? string
---@return boolean
local function is_header(layout, row, name)
  if name and header.columns_named(row, name)[1] then return true end
  local words = select(2, cells.count_kinds(row, layout.kinds))
  local has_odd_numbers = may_be_names(layout, row)
  local has_names = words > 0 or has_typical_name(layout, row) and monotonic_numbers(row)
  if has_odd_numbers and (has_names or row[1] == "") then return true end
  if has_odd_numbers or has_names then
    layout.file:fail("line %d may be a header or data: set header to true or false", row.line)
  end
  return false
end

---@param layout rekindle.Layout
---@param names rekindle.Row
local function refuse_too_few(layout, names)
  local message = "line %d: the header has %d names for %d columns; if it is a title, set skip"
  layout.file:fail(message, names.line, #names, layout.width)
end

---R's write.table, and pandas at times, leave the column of row names out of the header.
---@param layout rekindle.Layout
---@param names rekindle.Row
local function add_row_names(layout, names)
  local seen, first = {}, layout.main[1][1] == "0" and 0 or 1
  for i, row in ipairs(layout.main) do
    local is_text = layout.kinds[1] == "text" or row.quoted and row.quoted[1]
    local is_name = is_text or row[1] == tostring(first + i - 1)
    if not is_name or seen[row[1]] then refuse_too_few(layout, names) end
    seen[row[1]] = true
  end
  table.insert(names, 1, "")
  names.width = #names
end

---@param layout rekindle.Layout
---@param sample rekindle.Row[]
---@param wanted? boolean|integer[] the option: whether there is a header, or its lines
---@param name? string of some column
---@return rekindle.Row? names
---@return integer first_line of the data
function header.find(layout, sample, wanted, name)
  local names, first_full = find_candidates(layout, sample, name)
  local is_named = names and name and header.columns_named(names, name)[1]
  local is_apart = first_full and first_full.follows_blank and not is_named
  if type(wanted) == "table" then
    names = sample[1]
  elseif wanted == false then
    names = nil
  elseif not names or first_full and is_apart and may_be_names(layout, first_full) then
    local row = first_full or sample[1]
    names = (wanted or is_header(layout, row, name)) and row or nil
  end
  if not names then
    local line, title = start_of_data(layout, sample, first_full)
    -- Such as names above numbers whose decimal commas were taken for delimiters.
    local is_list = title
      and #title > 1
      and #title == title.width
      and layout.dialect.delimiter ~= " "
    if title and is_list and wanted == nil and cells.count_kinds(title, {}) == 0 then
      refuse_too_few(layout, title)
    end
    return nil, line
  end
  names = as_names(names, layout.width)
  if names.width == layout.width - 1 then add_row_names(layout, names) end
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
