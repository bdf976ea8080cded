---The record of a run: a line for each epoch, a CSV log, and plots.
local chart = require("optim.chart")
local log = require("torch.file.log")
local paths = require("paths")
local replace = require("torch.file.replace")
local tablex = require("pl.tablex")
local xlua = require("xlua")

---One epoch. Each metric of the validation set is a further field, and so is each loss of a named
---output, as "box.loss" and "box.validation".
---@class rekindle.Record
---@field epoch integer
---@field step integer
---@field seconds number since the start of the run
---@field rate? number the learning rate of the last step
---@field loss number
---@field validation? number the loss there
---@field best boolean whether the watched figure is better than ever before
---@field [string] any

local report = {}

local COLUMNS = { "epoch", "step", "seconds", "rate", "loss", "validation" }

---Whether the records may need a name for a field of their own.
---@param name string
---@return boolean
function report.is_reserved(name)
  local ending = name:match("%.(%a+)$")
  return name == "best"
    or tablex.find(COLUMNS, name) ~= nil
    or ending == "loss"
    or ending == "validation"
end

---The names of what a run measures.
---@class rekindle.Figures
---@field losses string[]
---@field metrics string[]
---@field all string[]
---@field columns string[] of the log

---@param outputs string[] those that have a loss of their own
---@param metrics string[]
---@param has_validation boolean
---@return rekindle.Figures
function report.figures(outputs, metrics, has_validation)
  local losses = { "loss", has_validation and "validation" or nil }
  local wholes, columns = #losses, tablex.copy(COLUMNS)
  for _, output in ipairs(outputs) do
    for i = 1, wholes do
      table.insert(losses, output .. "." .. losses[i])
    end
  end
  local all = tablex.insertvalues(tablex.copy(losses), metrics)
  table.move(all, wholes + 1, #all, #columns + 1, columns)
  return { losses = losses, metrics = metrics, all = all, columns = columns }
end

---@param record rekindle.Record
---@param epochs integer
---@param figures rekindle.Figures
---@return string
function report.line(record, epochs, figures)
  local parts = {}
  for _, name in ipairs(figures.all) do
    if record[name] then table.insert(parts, ("%s %.4g"):format(name, record[name])) end
  end
  local function time(seconds)
    return xlua.formatTime(math.ceil(seconds))
  end
  table.insert(parts, time(record.seconds))
  local left = record.seconds / record.epoch * (epochs - record.epoch)
  local ending = left > 0 and (" (%s left)"):format(time(left)) or ""
  return ("epoch %d/%d: %s%s"):format(record.epoch, epochs, table.concat(parts, ", "), ending)
end

---A name as one cell, which a spreadsheet will not take for a formula.
---@param name string
---@return string
local function quoted(name)
  if name:find("^[%w_][%w_.]*$") then return name end
  return '"' .. name:gsub("^[=+@\t\r-]", "'%0"):gsub('"', '""') .. '"'
end

---@param record? rekindle.Record nil for the heading
---@param figures rekindle.Figures
---@return string
local function csv_line(record, figures)
  local cells = {}
  for i, name in ipairs(figures.columns) do
    local value = record and record[name]
    cells[i] = not record and quoted(name) or value and ("%.10g"):format(value) or ""
  end
  return table.concat(cells, ",") .. "\n"
end

---@param history rekindle.Record[]
---@param title string
---@param fields string[]
---@return string
local function as_svg(history, title, fields)
  local series = {}
  for _, field in ipairs(fields) do
    local line = { name = field:gsub("%f[^.%z]loss$", "training"), style = "+-", x = {}, y = {} }
    for _, record in ipairs(history) do
      if record[field] then
        table.insert(line.x, record.epoch)
        table.insert(line.y, record[field])
      end
    end
    if #line.y > 0 then series[#series + 1] = line end
  end
  return chart.svg({ title = title, x_label = "epoch", series = series })
end

---Writes log.csv anew.
---@param folder string
---@param history rekindle.Record[]
---@param figures rekindle.Figures
function report.write_log(folder, history, figures)
  local lines = { csv_line(nil, figures) }
  for i, record in ipairs(history) do
    lines[i + 1] = csv_line(record, figures)
  end
  replace(paths.concat(folder, "log.csv"), table.concat(lines))
end

---Adds an epoch to log.csv. Resuming rewrites the file, which repairs a half-written line.
---@param folder string
---@param record rekindle.Record
---@param figures rekindle.Figures
function report.extend_log(folder, record, figures)
  local path = paths.concat(folder, "log.csv")
  local file = log.open(path, "a")
  log.append(file, path, csv_line(record, figures))
  file:close()
end

---Writes loss.svg and, if there are metrics, metrics.svg.
---@param folder string
---@param history rekindle.Record[]
---@param figures rekindle.Figures
function report.write_plots(folder, history, figures)
  replace(paths.concat(folder, "loss.svg"), as_svg(history, "Loss", figures.losses))
  if figures.metrics[1] then
    replace(paths.concat(folder, "metrics.svg"), as_svg(history, "Validation", figures.metrics))
  end
end

return report
