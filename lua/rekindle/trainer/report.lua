---The record of a run: a line for each epoch, a CSV log, and plots.
local chart = require("optim.chart")
local log = require("torch.file.log")
local paths = require("paths")
local replace = require("torch.file.replace")
local xlua = require("xlua")

---One epoch. Each metric of the validation set is a further field.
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

report.COLUMNS = { "epoch", "step", "seconds", "rate", "loss", "validation" }

---@param record rekindle.Record
---@param epochs integer
---@param metrics string[]
---@return string
function report.line(record, epochs, metrics)
  local parts = { ("epoch %d/%d: loss %.4g"):format(record.epoch, epochs, record.loss) }
  for _, name in ipairs({ "validation", unpack(metrics) }) do
    if record[name] then table.insert(parts, ("%s %.4g"):format(name, record[name])) end
  end
  local function time(seconds)
    return xlua.formatTime(math.ceil(seconds))
  end
  table.insert(parts, time(record.seconds))
  local left = record.seconds / record.epoch * (epochs - record.epoch)
  return table.concat(parts, ", ") .. (left > 0 and (" (%s left)"):format(time(left)) or "")
end

---A name as one cell, which a spreadsheet will not take for a formula.
---@param name string
---@return string
local function quoted(name)
  if name:find("^[%w_]+$") then return name end
  return '"' .. name:gsub("^[=+@\t\r-]", "'%0"):gsub('"', '""') .. '"'
end

---@param record? rekindle.Record nil for the heading
---@param metrics string[]
---@return string
local function csv_line(record, metrics)
  local cells = table.move(metrics, 1, #metrics, #report.COLUMNS + 1, { unpack(report.COLUMNS) })
  for i, name in ipairs(cells) do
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
    local line = { name = field == "loss" and "training" or field, style = "+-", x = {}, y = {} }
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
---@param metrics string[]
function report.write_log(folder, history, metrics)
  local lines = { csv_line(nil, metrics) }
  for i, record in ipairs(history) do
    lines[i + 1] = csv_line(record, metrics)
  end
  replace(paths.concat(folder, "log.csv"), table.concat(lines))
end

---Adds an epoch to log.csv. Resuming rewrites the file, which repairs a half-written line.
---@param folder string
---@param record rekindle.Record
---@param metrics string[]
function report.extend_log(folder, record, metrics)
  local path = paths.concat(folder, "log.csv")
  local file = log.open(path, "a")
  log.append(file, path, csv_line(record, metrics))
  file:close()
end

---Writes loss.svg and, if there are metrics, metrics.svg.
---@param folder string
---@param history rekindle.Record[]
---@param metrics string[]
function report.write_plots(folder, history, metrics)
  replace(paths.concat(folder, "loss.svg"), as_svg(history, "Loss", { "loss", "validation" }))
  if #metrics > 0 then
    replace(paths.concat(folder, "metrics.svg"), as_svg(history, "Validation", metrics))
  end
end

return report
