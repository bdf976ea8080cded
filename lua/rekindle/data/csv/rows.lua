---The rows of a CSV file.
local native = require("rekindle.native")
local text = require("rekindle.data.csv.text")

---The cells of a row, cleaned, without the empty ones at its end.
---@class rekindle.Row
---@field [integer] string
---@field line integer
---@field width integer the number of cells, with the empty ones
---@field quoted? table<integer, true> the columns that were in quotes
---@field is_plain boolean whether no cell needed cleaning
---@field follows_blank? boolean whether the row before it is empty

---@class rekindle.Dialect
---@field delimiter string a space stands for any run of spaces and tabs
---@field quote string empty if there is none
---@field is_verbatim? boolean whether cells keep their inner spaces, line breaks and accents

local rows = {}

local CHUNK = 2 ^ 16
local SAMPLE_ROWS, SAMPLE_CELLS, MIN_ROWS = 200, 20000, 16

---@param row rekindle.Row
---@param is_verbatim? boolean
local function clean(row, is_verbatim)
  for i = 1, (row.is_plain or is_verbatim) and 0 or row.width do
    if row[i]:find("[^!-~]") then row[i] = text.clean(row[i]) end
  end
  for i = row.width, 1, -1 do
    if row[i] ~= "" then break end
    row[i] = nil
  end
end

---Iterates over the rows from a line on, also the empty ones.
---@param file rekindle.Text
---@param dialect rekindle.Dialect
---@param first_line integer
---@param is_lenient? boolean whether malformed text ends the rows instead of raising an error
---@return fun(): rekindle.Row?
function rows.each(file, dialect, first_line, is_lenient)
  local pending, taken, offset, line, length = {}, 0, file.offset, file.line, CHUNK
  local has_ended, was_blank, problem = false, false, nil
  local function read_more()
    local piece = file:read(offset, length)
    local used
    has_ended = #piece < length
    pending, used, line, problem =
      native.split_csv(piece, dialect.delimiter, dialect.quote, line, has_ended)
    offset, taken, length = offset + used, 0, used > 0 and length or 2 * length
  end
  return function()
    while true do
      local row = pending[taken + 1]
      if row then
        clean(row, dialect.is_verbatim)
        taken, row.follows_blank, was_blank = taken + 1, was_blank or nil, row[1] == nil
        if row.line >= first_line then return row end
      elseif problem and not is_lenient then
        file:fail("line %d: %s", line, problem)
      elseif problem or has_ended then
        return nil
      else
        read_more()
      end
    end
  end
end

---Whether a row is a comment, whatever the columns hold.
---@param row rekindle.Row
---@return boolean
function rows.is_comment(row)
  return not (row.quoted and row.quoted[1]) and (row[1] .. " "):find("^[#%%/]+ ") ~= nil
end

---The first rows that are not empty.
---@param file rekindle.Text
---@param dialect rekindle.Dialect
---@param is_lenient? boolean
---@return rekindle.Row[] sample
---@return rekindle.Row[] data_rows those that are not comments, unless nearly all are
function rows.sample(file, dialect, is_lenient)
  local sample, data_rows, cells = {}, {}, 0
  for row in rows.each(file, dialect, 1, is_lenient) do
    if row[1] then sample[#sample + 1] = row end
    if row[1] and not rows.is_comment(row) then
      data_rows[#data_rows + 1], cells = row, cells + #row
    end
    local is_enough = #data_rows == SAMPLE_ROWS or #data_rows >= MIN_ROWS and cells > SAMPLE_CELLS
    if is_enough or #sample == SAMPLE_CELLS then break end
  end
  return sample, #data_rows > 1 and data_rows or sample
end

return rows
