local chart = require("optim.chart")
local log = require("torch.file.log")
local paths = require("paths")
local replace = require("torch.file.replace")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")

---A column is known by its position after `setNames`, and otherwise by its key in the first row.
---@alias optim.Column integer|string

---Writes rows of numbers to a tab-separated file, and plots its columns.
---@class optim.Logger
---@field name string
---@field file file*
---@field svgfile? string where `plot` writes
---@field columns optim.Column[] in the order of the file
---@field names table<optim.Column, any>
---@field idx table<any, optim.Column> the column that has each name
---@field symbols table<optim.Column, (number|string)[]> what has been logged
---@field styles table<any, string[]>
---@field defaultStyle string
---@field logscale boolean
---@field showPlot boolean
---@field empty boolean whether the header is still to be written
local Logger = torch.class("optim.Logger")

---@param format string
---@param ... any
local function fail(format, ...)
  error(("optim.Logger: " .. format):format(...), 0)
end

---@param filename? string its folder is made if need be; without it, rows go to standard output
---@param timestamp? boolean whether to add the date and time to the name
function Logger:__init(filename, timestamp)
  self.name, self.file = "stdout", io.stdout
  if filename then
    paths.mkdir(paths.dirname(filename))
    self.name, self.svgfile = filename, filename .. ".svg"
    self.file = log.open(filename .. (timestamp and os.date("-%Y_%m_%d_%X") or ""), "w")
  end
  self.columns, self.names, self.idx, self.symbols, self.styles = {}, {}, {}, {}, {}
  self.empty, self.showPlot, self.logscale, self.defaultStyle = true, true, false, "-"
end

---Control characters become spaces, so that a field stays in its row and column. An apostrophe goes
---before text that a spreadsheet would take for a formula, or for a quotation that may hide one.
---@param field any
---@return string
local function cell(field)
  local text = tostring(field):gsub("%c", " ")
  return text:find('^ *[=+@"-]') and not tonumber(text) and "'" .. text or text
end

---@param self optim.Logger
---@param fields any[]
local function write_row(self, fields)
  local line = {}
  for i, field in ipairs(fields) do
    line[i] = cell(field) .. "\t"
  end
  log.append(self.file, self.name, table.concat(line) .. "\n")
end

---Names the columns and writes the header.
---@param names table<optim.Column, any>
---@return optim.Logger self
function Logger:setNames(names)
  self.names, self.columns = names, sorted_keys(names)
  self.empty, self.idx, self.symbols = false, {}, {}
  local header = {}
  for i, column in ipairs(self.columns) do
    header[i], self.idx[names[column]], self.symbols[column] = names[column], column, {}
  end
  self.nsymbols = #header
  write_row(self, header)
  return self
end

---The column that has this position or name.
---@param self optim.Logger
---@param key any
---@return optim.Column
local function column_of(self, key)
  return self.symbols[key] and key or self.idx[key] or fail("there is no column %q", tostring(key))
end

---Writes a row. A column that it leaves out gets an empty field.
---@param symbols table<optim.Column, number|string> by position or by name
function Logger:add(symbols)
  if type(symbols) ~= "table" then fail("a row is a table, not a %s", torch.type(symbols)) end
  local keys = {}
  for key, value in pairs(symbols) do
    if type(value) ~= "number" and type(value) ~= "string" then
      fail("column %q got a %s; only numbers and strings can be logged", key, torch.type(value))
    end
    keys[key] = key
  end
  if self.empty then self:setNames(keys) end

  local values, fields = {}, {}
  for key, value in pairs(symbols) do
    values[column_of(self, key)] = value
  end
  for i, column in ipairs(self.columns) do
    local value = values[column]
    fields[i] = type(value) == "number" and ("%11.4e"):format(value) or value or ""
  end
  write_row(self, fields)
  for column, value in pairs(values) do
    table.insert(self.symbols[column], value)
  end
end

---Sets how columns are drawn; optim.chart lists the styles.
---@param symbols table<optim.Column, string|string[]> by position or by name
---@return optim.Logger self
function Logger:style(symbols)
  for key, style in pairs(symbols) do
    if type(style) ~= "string" and type(style) ~= "table" then
      fail("the style of column %q is a %s, not a string or a list", key, torch.type(style))
    end
    self.styles[self.idx[key] or key] = type(style) == "table" and style or { style }
  end
  return self
end

---@param state boolean whether the vertical axis is logarithmic
function Logger:setlogscale(state)
  self.logscale = state
end

---Only sets `showPlot`: no window is ever opened.
---@param state boolean
function Logger:display(state)
  self.showPlot = state
end

---Draws the columns named, or all, into `svgfile`. A logger on standard output draws nothing.
---@param ... optim.Column
---@return string? path
function Logger:plot(...)
  local series = {}
  for i, key in ipairs(select("#", ...) > 0 and { ... } or self.columns) do
    local column = column_of(self, key)
    local styles = self.styles[column] or { self.defaultStyle }
    series[i] =
      { name = self.names[column], y = self.symbols[column], style = table.concat(styles) }
  end
  if not self.svgfile then return nil end
  local picture =
    chart.svg({ title = paths.basename(self.name), log = self.logscale, series = series })
  replace(self.svgfile, picture)
  return self.svgfile
end
