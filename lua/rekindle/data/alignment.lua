---Matching the classes and the columns of two datasets by their names.
local options = require("rekindle.options")
local tablex = require("pl.tablex")
local torch = require("torch")

local alignment = {}

---The index of each of `names` among `others`.
---@param names any[]
---@param others any[]
---@return integer[]? indices nil if the lists agree as far as both go
---@return any missing a name that `others` lacks
local function indices_in(names, others)
  local index_of, indices, agree, missing = {}, {}, true, nil
  for index, name in ipairs(others) do
    index_of[tostring(name)] = index
  end
  for i, name in ipairs(names) do
    indices[i] = index_of[tostring(name)]
    agree = agree and (others[i] == nil or tostring(others[i]) == tostring(name))
    if not indices[i] then missing = missing or name end
  end
  if agree then return nil, nil end
  return indices, missing
end

---The new number of each class, if any changes.
---@param classes any[]
---@param wanted any[]
---@return integer[]?
local function class_numbers(classes, wanted)
  local numbers, missing = indices_in(classes, wanted)
  if not (numbers and missing) then return numbers end
  -- One format only numbers its classes, and the other names them: there is nothing to compare.
  if type(classes[1]) ~= type(wanted[1]) and not next(numbers) then return nil end
  local message = "the class '%s' is not among those of the training set (%s)"
  local listed = table.concat(tablex.imap(tostring, tablex.sub(wanted, 1, 10)), ", ")
  return options.fail("rekindle.data", message, missing, listed .. (wanted[11] and "..." or ""))
end

---Where each wanted column is, if they are the same columns in another order.
---@param columns string[]
---@param wanted string[]
---@return torch.Tensor?
local function column_order(columns, wanted)
  local order, missing = indices_in(wanted, columns)
  if not order or missing or tablex.size(tablex.makeset(order)) ~= #columns then return nil end
  return torch.LongTensor(order)
end

---Returns a transform that renumbers a sample's class and reorders its columns to match `to`, and
---the names after that. Returns nothing if samples can stay as they are.
---@param from rekindle.Names
---@param to rekindle.Names
---@return rekindle.Transform?
---@return rekindle.Names?
function alignment.converter(from, to)
  local numbers = from.classes and to.classes and class_numbers(from.classes, to.classes)
  local order = from.columns and to.columns and column_order(from.columns, to.columns)
  if not (numbers or order) then return end
  local function convert(input, target)
    if order then input = input:index(1, order) end
    if not numbers or target == nil then return input, target end
    return input, numbers[target] or error("its target is not the number of a class", 0)
  end
  return convert,
    { classes = (numbers and to or from).classes, columns = (order and to or from).columns }
end

return alignment
