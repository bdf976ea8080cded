---Working out a file's delimiter and quotes, by trying each on its first rows.
local cells = require("rekindle.data.csv.cells")
local rows = require("rekindle.data.csv.rows")
local text = require("rekindle.data.csv.text")

local dialect = {}

---In a tie the earlier one wins, as the later ones are the likelier to occur inside a cell.
local DELIMITERS = { "\t", ";", "|", " ", "," }

---Groups the rows by width, and returns the group that holds the most values: the table itself.
---@param data_rows rekindle.Row[]
---@return integer width
---@return rekindle.Row[] rows of that width
function dialect.main_rows(data_rows)
  local groups, weights, best = { [0] = {} }, { [0] = 0 }, 0
  for i, row in ipairs(data_rows) do
    local width, values = row.width, cells.count_kinds(row, {})
    local is_header = values == 0 and i < #data_rows and data_rows[i + 1].width == width
    if is_header and best == 2 and width > 2 then weights[2] = 0 end -- they were names and settings
    groups[width] = groups[width] or {}
    table.insert(groups[width], row)
    weights[width] = (weights[width] or 0) + values + 0.5
    if weights[width] >= weights[best] then best = width end
  end
  return best, groups[best]
end

---Scores a delimiter by how many rows it cuts to the same width. A row without values counts less.
---For a space, so does a row with words, since any prose can be cut at spaces.
---@param delimiter string
---@param data_rows rekindle.Row[]
---@return number
local function score(delimiter, data_rows)
  local width, main = dialect.main_rows(data_rows)
  local total = 0
  for _, row in ipairs(width > 1 and main or {}) do
    local values, words = cells.count_kinds(row, {})
    local points = values == 0 and 0.25 or delimiter == " " and words > 0 and 0.5 or 1
    total = total + (delimiter == " " and values == 0 and points / 2 or points)
  end
  return total
end

---Whether the commas may all be decimal marks in one column, as under a name without a comma.
---@param lines rekindle.Row[] not cut at commas
---@return boolean is_possible
---@return boolean is_certain whether a number lacks a comma, so that there are no two columns
local function is_one_column(lines)
  local has_comma, lacks_comma = false, false
  for i, row in ipairs(lines) do
    local is_cut = row[1]:find(",", 1, true) ~= nil
    local is_value = cells.is_number(row[1]) or cells.is_missing(row[1])
    if #row > 1 or is_cut and row.quoted or not is_value and (i > 1 or is_cut) then
      return false, false
    end
    has_comma, lacks_comma = has_comma or is_cut, lacks_comma or is_value and not is_cut
  end
  return has_comma, lacks_comma
end

---@param file rekindle.File
---@param settings table<string, any>
---@param try fun(delimiter: string): rekindle.Row[]
---@return string
local function find_delimiter(file, settings, try)
  local lines = try("\t")
  local is_possible, is_certain = is_one_column(lines)
  if is_possible and not settings.target and not settings.ignore then
    local has_name = not cells.is_number(lines[1][1])
    if settings.decimal == "," or has_name and (is_certain or settings.header) then return "\t" end
    if has_name then
      local message = "line %d: is '%s' one number or two? Set decimal to \",\", or else delimiter"
      file:fail(message, lines[2].line, lines[2][1])
    end
  end
  local best, best_score = ",", 0
  for _, delimiter in ipairs(DELIMITERS) do
    local total = score(delimiter, delimiter == "\t" and lines or try(delimiter))
    if total > best_score then
      best, best_score = delimiter, total
    end
  end
  return best
end

---Whether text is in single quotes, as SQL and Weka write it, and never in double ones.
---@param data_rows rekindle.Row[] cut with double quotes
---@return boolean
local function has_single_quotes(data_rows)
  local count = 0
  for _, row in ipairs(data_rows) do
    if row.quoted then return false end
    local line = "\n" .. table.concat(row, "\n") .. "\n"
    if line:find("\n'") and line:find("'\n") then count = count + 1 end
  end
  return count > #data_rows / 2
end

---Also moves the start of the text past Excel's line "sep=;", and the lines to be skipped.
---@param file rekindle.Text
---@param settings table<string, any>
---@return rekindle.Dialect
function dialect.find(file, settings)
  local named = file:read(file.offset, 8):match('^"?sep=([^\r\n%z])')
  local header_line = type(settings.header) == "table" and settings.header[1] or 1
  text.skip_to(file, math.max(named and 2 or 1, settings.skip + 1, header_line))
  local quote = settings.quote == false and "" or settings.quote or '"'
  local function try(delimiter)
    local _, data_rows = rows.sample(file, { delimiter = delimiter, quote = quote }, true)
    return data_rows
  end
  local delimiter = settings.delimiter or named or find_delimiter(file, settings, try)
  if settings.quote == nil and has_single_quotes(try(delimiter)) then quote = "'" end
  return { delimiter = delimiter, quote = quote }
end

return dialect
