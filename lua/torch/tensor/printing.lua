---Tensors and storages as text, in Torch7's layout. One that would take too many lines shows only
---its edges.
local classes = require("torch.tensor.classes")
local native = require("torch.native")
local torch = require("torch.package")

local PAGE_WIDTH = 80
local EDGE = 3 -- the rows, columns and matrices that a summary keeps at each end
local line_limit = 1000

---How the numbers of one tensor are written.
---@class torch.NumberStyle
---@field pattern string
---@field width integer
---@field scale? number a common factor, shown once

---@param magnitude number
---@return number digits before the point; less than 1 for a fraction
local function digits_of(magnitude)
  return magnitude == 0 and 1 or math.floor(math.log10(magnitude)) + 1
end

---@param width integer
---@param conversion string
---@param scale? number
---@return torch.NumberStyle
local function new_style(width, conversion, scale)
  return { pattern = "%" .. width .. conversion, width = width, scale = scale }
end

---@param values torch.Tensor of Double elements
---@return torch.NumberStyle
local function style_for(values)
  local magnitudes = values[values:eq(values)]:abs()
  if magnitudes:nElement() == 0 then return new_style(7, ".4f") end
  local least, most = digits_of(magnitudes:min()), digits_of(magnitudes:max())
  if values:equal(torch.floor(values)) then
    return most > 9 and new_style(11, ".4e") or new_style(most + 1, "d")
  end
  local max_exponent = math.max(math.abs(least), math.abs(most))
  if most - least > 4 or max_exponent > 300 then
    return new_style(max_exponent > 99 and 12 or 11, ".4e")
  end
  if most > 5 or most < 0 then return new_style(7, ".4f", 10 ^ (most - 1)) end
  return new_style(math.max(most, 1) + 6, ".4f")
end

---Appends lines for some columns of a matrix.
---@param lines string[]
---@param rows number[][]
---@param first integer
---@param last integer
---@param style torch.NumberStyle
---@param indent string
---@param cut { rows: boolean?, columns: boolean? } where a summary has left out the middle
local function add_rows(lines, rows, first, last, style, indent, cut)
  local gap = ("%" .. style.width .. "s"):format("...")
  for i, row in ipairs(rows) do
    local cells = {}
    for j = first, last do
      cells[#cells + 1] = style.pattern:format(row[j] / (style.scale or 1))
    end
    if cut.columns then table.insert(cells, EDGE + 1, gap) end
    lines[#lines + 1] = indent .. table.concat(cells, " ")
    if cut.rows and i == EDGE then lines[#lines + 1] = indent .. gap end
  end
end

---Appends a matrix, in as many blocks of columns as the page needs.
---@param lines string[]
---@param matrix torch.Tensor
---@param style torch.NumberStyle
---@param indent string
---@param cut { rows: boolean?, columns: boolean? }
local function add_matrix(lines, matrix, style, indent, cut)
  local rows, columns = matrix:totable(), matrix:size(2)
  local room = cut.columns and columns or math.floor((PAGE_WIDTH - #indent) / (style.width + 1))
  for first = 1, columns, room do
    local last = math.min(first + room - 1, columns)
    if room < columns then
      lines[#lines + 1] = ("%sColumns %d to %d"):format(first > 1 and "\n" or indent, first, last)
    end
    if style.scale then lines[#lines + 1] = ("%s%g *"):format(indent, style.scale) end
    add_rows(lines, rows, first, last, style, style.scale and indent .. " " or indent, cut)
  end
end

---The matrix at `number`, from 0, where the first dimension counts fastest.
---@param tensor torch.Tensor
---@param number integer
---@return torch.Tensor matrix
---@return string heading
local function matrix_at(tensor, number)
  local heading = "("
  while tensor:dim() > 2 do
    local size = tensor:size(1)
    tensor, heading = tensor[number % size + 1], heading .. (number % size + 1) .. ","
    number = math.floor(number / size)
  end
  return tensor, heading .. ".,.) = "
end

---@param tensor torch.Tensor
---@param dim integer
---@return torch.Tensor edges the first and last slices
local function edges_of(tensor, dim)
  local last = tensor:narrow(dim, tensor:size(dim) - EDGE + 1, EDGE)
  return torch.cat(tensor:narrow(dim, 1, EDGE), last, dim)
end

---@param tensor torch.Tensor not empty
---@return string[]
local function lines_of(tensor)
  local dims = tensor:dim()
  if dims == 1 then tensor = tensor:unfold(1, 1, 1) end
  local height, width = tensor:size(tensor:dim() - 1), tensor:size(tensor:dim())
  local count = tensor:nElement() / (height * width)
  local summary = count * (height * math.ceil(width / 10) + (dims > 2 and 2 or 0)) > line_limit
  local cut = {
    matrices = summary and count > 2 * EDGE,
    rows = summary and height > 2 * EDGE,
    columns = summary and width > 2 * EDGE,
  }

  local matrices, headings = {}, {}
  for i = 1, cut.matrices and 2 * EDGE or count do
    local matrix, heading =
      matrix_at(tensor, cut.matrices and i > EDGE and count - 2 * EDGE + i - 1 or i - 1)
    if cut.rows then matrix = edges_of(matrix, 1) end
    if cut.columns then matrix = edges_of(matrix, 2) end
    matrices[i], headings[i] = matrix:double(), heading
  end

  local style, lines = style_for(torch.cat(matrices, 1)), {}
  if dims == 1 then
    if style.scale then lines[1] = ("%g *"):format(style.scale) end
    add_rows(lines, matrices[1]:totable(), 1, 1, style, "", cut)
    return lines
  end
  for i, matrix in ipairs(matrices) do
    if cut.matrices and i == EDGE + 1 then lines[#lines + 1] = "\n..." end
    if dims > 2 then lines[#lines + 1] = (i > 1 and "\n" or "") .. headings[i] end
    add_matrix(lines, matrix, style, dims > 2 and " " or "", cut)
  end
  return lines
end

---@param tensor torch.Tensor
---@param footer string
---@return string
local function text_of(tensor, footer)
  local lines = tensor:dim() > 0 and lines_of(tensor) or {}
  lines[#lines + 1] = "[" .. footer .. "]\n"
  return table.concat(lines, "\n")
end

---@return string
function native.Tensor:__tostring__()
  local sizes = table.concat(self:size():totable(), "x")
  local shape = self:dim() > 0 and " of size " .. sizes or " with no dimension"
  return text_of(self, torch.typename(self) .. shape)
end

---@return string
function native.Storage:__tostring__()
  local vector = classes.type_of(self).tensor.new(self)
  return text_of(vector, ("%s of size %d"):format(torch.typename(self), self:size()))
end

---Sets about how many lines a tensor may take before it is printed as a summary.
---@param lines number math.huge prints every element
---@return number previous
function torch.setprintlimit(lines)
  if type(lines) ~= "number" or lines ~= lines then
    error("torch.setprintlimit: expected a number of lines, got " .. tostring(lines), 2)
  end
  local previous = line_limit
  line_limit = lines
  return previous
end
