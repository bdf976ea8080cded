---A node's attributes, as its rule reads them. A node with one that the rule does not read is
---refused, so a new attribute of a later opset is never ignored.
local refuse = require("onnx.import.refuse")

---@class onnx.Node
---@field attributes table<string, table> the AttributeProtos, by name
---@field unread table<string, true>
---@field inputs onnx.Value[] with nil for those that are left out
---@field input_count integer
---@field outputs string[] their names
---@field scope onnx.Scope
local Node = {}
Node.__index = Node

---@param name string
---@param field string of an AttributeProto
---@param code integer the type that has that field
---@param zero? any what an encoder may leave out
---@return fun(self: onnx.Node, key: string, default?: any): any
local function reader(name, field, code, zero)
  return function(self, key, default)
    local attribute = self.attributes[key]
    self.unread[key] = nil
    if not attribute then return default end
    local value = attribute.type == code and (attribute[field] or zero)
    local is_long = type(value) == "table" or type(value) == "string"
    self.scope.import.builder:spend("steps", is_long and #value / 16 or 0)
    return value or refuse("its attribute %q is not %s", key, name)
  end
end

Node.float = reader("a float", "f", 1, 0)
Node.int = reader("an integer", "i", 2, 0)
Node.string = reader("a string", "s", 3, "")
Node.tensor = reader("a tensor", "t", 4)
Node.graph = reader("a graph", "g", 5)
Node.floats = reader("a list of floats", "floats", 6)
Node.ints = reader("a list of integers", "ints", 7)
Node.strings = reader("a list of strings", "strings", 8)

---@param key string
---@param default? boolean
---@return boolean
function Node:flag(key, default)
  return self:int(key, default and 1 or 0) ~= 0
end

---A string that must be one of a few.
---@param key string
---@param choices string[] the first is the default
---@return string
function Node:choice(key, choices)
  local value = self:string(key, choices[1])
  for _, choice in ipairs(choices) do
    if value == choice then return value end
  end
  return refuse("%s = %q is not supported", key, value)
end

---Accepts attributes that cannot change the result.
---@param ... string
function Node:ignore(...)
  for _, key in ipairs({ ... }) do
    self.unread[key] = nil
  end
end

---Whether anything reads an output.
---@param index integer
---@return boolean
function Node:is_read(index)
  return self.scope.readers[self.outputs[index]] ~= nil
end

---The inputs of an operator that takes any number of them.
---@return onnx.Value[]
function Node:all_inputs()
  for i = 1, math.max(self.input_count, 1) do
    if not self.inputs[i] then refuse("its input %d is missing", i) end
  end
  return self.inputs
end

return Node
