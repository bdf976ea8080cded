---Tables of text, as nn.summary and the profiler print them. A cell of 0 is left empty.
local report = {}

---@param number number
---@return string text with commas between thousands
function report.count(number)
  if number == 0 then return "" end
  local text = ("%.0f"):format(number):reverse():gsub("%d%d%d", "%0,"):gsub(",$", "")
  return text:reverse()
end

---@param bytes number
---@return string
function report.bytes(bytes)
  if bytes == 0 then return "" end
  if bytes < 1024 then return ("%d B"):format(bytes) end
  local power = math.min(math.floor(math.log(bytes, 2) / 10), 5)
  return ("%.1f %siB"):format(bytes / 1024 ^ power, ("KMGTP"):sub(power, power))
end

---@param text string
---@return integer characters
local function width_of(text)
  return select(2, text:gsub("[^\128-\191]", ""))
end

---Rules set off the first row and the last.
---@param rows string[][]
---@param left integer how many columns are aligned to the left
---@return string
function report.tabulate(rows, left)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      widths[column] = math.max(widths[column] or 0, width_of(cell))
    end
  end
  for i, row in ipairs(rows) do
    local cells = {}
    for column, cell in ipairs(row) do
      local gap = (" "):rep(widths[column] - width_of(cell))
      cells[column] = column <= left and cell .. gap or gap .. cell
    end
    lines[i] = table.concat(cells, "  "):gsub(" +$", "")
  end
  local rule = ("-"):rep(#lines[1])
  table.insert(lines, 2, rule)
  table.insert(lines, #lines, rule)
  return table.concat(lines, "\n")
end

return report
