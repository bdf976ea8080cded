---Parsing and checking the arguments of the package's functions.
local options = require("rekindle.options")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")

local args = {}

---Raises an error that names the function.
---@param name string
---@param message string a format
---@param ... any
---@return any never
function args.fail(name, message, ...)
  error(("image.%s: " .. message):format(name, ...), 0)
end

---@param value any
---@return string
local function describe(value)
  if type(value) == "number" then return tostring(value) end
  if type(value) == "string" then return ("%q"):format(value) end
  if not torch.isTensor(value) then return torch.type(value) end
  return value:dim() == 0 and "an empty tensor"
    or "a tensor of " .. table.concat(value:size():totable(), "x")
end

---Fails unless `ok`.
---@param name string
---@param ok any
---@param wanted string
---@param value any
function args.expect(name, ok, wanted, value)
  if not ok then args.fail(name, "expected %s, got %s", wanted, describe(value)) end
end

---@param name string
---@param ... any all of which must be numbers
function args.expect_numbers(name, ...)
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    args.expect(name, type(value) == "number" and value == value, "a number", value)
  end
end

---Splits `([dst,] src, ...)` into the optional result tensor and the other arguments.
---@param name string
---@param operands integer how many tensors the function reads, `src` included
---@param ... any
---@return torch.Tensor? dst
---@return any ... src and the rest
function args.split(name, operands, ...)
  local leading = ...
  local has_dst = torch.isTensor((select(operands + 1, ...)))
    or leading == nil and select("#", ...) > 1
  local dst, first = has_dst and leading or nil, has_dst and 2 or 1
  for i = first, first + operands - 1 do
    local operand = select(i, ...)
    local has_elements = torch.isTensor(operand) and operand:dim() > 0
    args.expect(name, has_elements, "a tensor with elements", operand)
  end
  return dst, select(first, ...)
end

---Checks that `picture` is an image, and returns its size.
---@param name string
---@param picture any
---@return integer height
---@return integer width
function args.image_size(name, picture)
  local dims = torch.isTensor(picture) and picture:dim()
  args.expect(name, dims == 2 or dims == 3, "an image of 2 or 3 dimensions", picture)
  return picture:size(dims - 1), picture:size(dims)
end

---Returns `choices[key]`, or fails with the list of choices.
---@generic T
---@param name string
---@param key any
---@param choices table<string, T>
---@return T
function args.choose(name, key, choices)
  if choices[key] == nil then
    args.expect(name, false, "one of " .. table.concat(sorted_keys(choices), ", "), key)
  end
  return choices[key]
end

---The arguments by name, whether they were given in order or as one table.
---@param names string[]
---@param ... any
---@return table<string, any>
function args.named(names, ...)
  local first, given = ..., {}
  local by_name = select("#", ...) == 1 and torch.type(first) == "table" and #first == 0
  if by_name then options.expect_spelt("image", first, options.names(table.concat(names, " "))) end
  for i, name in ipairs(names) do
    if by_name then
      given[name] = first[name]
    else
      given[name] = select(i, ...)
    end
  end
  return given
end

return args
