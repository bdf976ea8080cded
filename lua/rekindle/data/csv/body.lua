---Finds the samples below the header, and skips comments, blank rows and the footer.
local Set = require("pl.Set")
local cells = require("rekindle.data.csv.cells")
local header = require("rekindle.data.csv.header")

local body = {}

local HASH, PERCENT, SLASH, NINE = ("#%/9"):byte(1, 4)
local MAX_FOOTER = 1000 -- rows
local MAX_LABEL = 32 -- bytes
-- stylua: ignore
local SUMMARIES = Set({
  "total", "totals", "grand total", "all", "sum", "average", "mean", "summe", "gesamt",
  "gesamtergebnis", "totale", "totaal", "Итого", "合计", "合計",
})

---A row with a comment mark is a sample only if its first column is text and the rest fits.
---@param layout rekindle.Layout
---@param row rekindle.Row
---@return boolean
local function is_comment(layout, row)
  local first = row[1]:byte()
  if first ~= HASH and first ~= PERCENT and (first ~= SLASH or row[1]:byte(2) ~= SLASH) then
    return false
  end
  if row.quoted and row.quoted[1] or cells.is_missing(row[1]) then return false end
  local is_full = row.width == layout.raw_width
  if layout.kinds[1] ~= "text" then return not (is_full and row[1]:find("^###+$") and #row > 1) end
  return not is_full or #row == 1 or select(2, cells.count_kinds(row, layout.kinds)) > 0
end

---Whether a row repeats the header, as in files that were joined.
---@param names? rekindle.Row
---@param row rekindle.Row
---@return boolean
local function repeats(names, row)
  return names ~= nil
    and row[#row] == names[#names]
    and row[1] == names[#names - #row + 1]
    and not cells.is_number(row[#row])
    and table.concat(row, "\n") == table.concat(names, "\n", #names - #row + 1)
    and #row >= #names - 1
end

---Whether a row would be a note if no sample followed it: "(3 rows)", "Source: ...".
---@param layout rekindle.Layout
---@param row rekindle.Row
---@param follows_note boolean
---@return boolean
local function is_note(layout, row, follows_note)
  local first = row[1]
  if cells.plain(first) then return false end
  local is_double_spaced = layout.main[math.ceil(#layout.main / 2)].follows_blank
  local is_apart = follows_note or row.follows_blank and not is_double_spaced
  if #row > 1 and #row >= layout.usual_length and not is_apart then
    return first:find("^[-=+]") ~= nil and header.is_rule(row)
  end
  if first:find("^%(%d+ rows?.*%)$") or first:find("^```") or header.is_rule(row) then
    return true
  end
  if
    cells.count_kinds(row, layout.kinds) > 0 and (row.width >= layout.raw_width or not is_apart)
  then
    return false
  end
  if layout.width == 1 or cells.kind(first) ~= "text" then return false end
  return is_apart or layout.kinds[1] ~= "text" and first:find("%a%a%a") ~= nil
end

---The column of a row's first word, if that is one such as "Total".
---@param layout rekindle.Layout
---@param row rekindle.Row
---@return integer?
function body.summary_label(layout, row)
  local column = 1
  while row[column] == "" do
    column = column + 1
  end
  if row[column] and row[column]:byte() <= NINE then column = layout.first_text or column end
  local cell = row[column]
  if not cell or #cell > MAX_LABEL or (cell:byte() or 0) <= NINE then return nil end
  return SUMMARIES[cell:lower():gsub(" ?[:(].*", "")] and column or nil
end

---Iterates over the rows that are neither blank, comments, nor the header again. A row of empty
---cells is not blank, nor is "" in a table of one column.
---@param layout rekindle.Layout
---@return fun(): rekindle.Row?
local function content(layout)
  local next_row = layout:rows()
  return function()
    for row in next_row do
      if row[1] then
        if not (is_comment(layout, row) or repeats(layout.header, row)) then return row end
      elseif row.width >= layout.width and (layout.width > 1 or row.quoted and row.width == 1) then
        return row
      end
    end
  end
end

---Passes each sample to `take`. Rows that may be past the table's end wait until a sample follows.
---@param layout rekindle.Layout
---@param keeps_empty boolean whether a row of empty cells between samples is a sample
---@param footer? integer how many rows at the end are no samples, if the user has said
---@param take fun(row: rekindle.Row)
---@return rekindle.Row[] summaries trailing rows with a label such as "Total" that no sample has
function body.read(layout, keeps_empty, footer, take)
  local waiting, first, last, filled = {}, 1, 0, 0 -- a queue, and how many in it are not empty
  local sample_labels, has_begun, in_notes = {}, layout.header ~= nil, false
  local function release()
    local row = waiting[first]
    waiting[first], first, filled = nil, first + 1, filled - (row[1] and 1 or 0)
    local column = body.summary_label(layout, row)
    if column then sample_labels[row[column]] = true end
    has_begun = has_begun or row[1] ~= nil
    if row[1] or keeps_empty and has_begun or layout.width == 1 then take(row) end
  end
  local function is_summary(row)
    local column = not footer and body.summary_label(layout, row)
    return column and not sample_labels[row[column]]
  end

  for row in content(layout) do
    last, filled = last + 1, filled + (row[1] and 1 or 0)
    waiting[last] = row
    if row[1] and not footer then in_notes = is_note(layout, row, in_notes) end
    local may_end = in_notes or is_summary(row) or not row[1] and layout.width > 1
    local allowed = footer or may_end and MAX_FOOTER or 0
    while filled > allowed or allowed == 0 and not may_end and first <= last do
      release()
    end
  end
  local summaries = {}
  for i = first, last do
    if is_summary(waiting[i]) then summaries[#summaries + 1] = waiting[i] end
  end
  return summaries
end

return body
