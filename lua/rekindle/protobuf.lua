---Protocol buffers as plain tables, for the formats that are made of them: ONNX and TensorBoard's.
---
---A message's table has a key for each field that is set, and a list for each repeated one.
---Decoding skips the fields that the schema lacks, and takes time and memory in proportion to the
---input. Large fields travel as tensors: writing copies none of their data, and reading copies it
---once.
local native = require("torch.native").file --[[@as torch.file.Native]]
local replace = require("torch.file.replace")
local tablex = require("pl.tablex")
local torch = require("torch")
local wire = require("rekindle.wire")

---"int" stands for every enum and unsigned or plain signed integer. "bytes" takes a string or a
---contiguous tensor of any type, and decodes as a ByteTensor.
---@alias rekindle.FieldType "int"|"float"|"double"|"bool"|"string"|"bytes"|rekindle.Schema

---@class rekindle.Field
---@field [1] integer its number
---@field [2] rekindle.FieldType
---@field repeated? boolean a list, or for numbers a contiguous Long, Float or Double tensor
---@field packed? boolean whether it is written as one run; both forms are read
---@field tensor? boolean whether it decodes as such a tensor, in which large integers stay exact

local protobuf = {}

---Describes a type of message. No schema can contain itself, which bounds the nesting of any input:
---declare such a field as "bytes", and decode it when it is needed.
---@param name string for errors
---@param fields table<string, rekindle.Field>
---@return rekindle.Schema
function protobuf.message(name, fields)
  local list = { name = name }
  for key, field in pairs(fields) do
    table.insert(list, tablex.union(field, { name = key }))
  end
  table.sort(list, function(a, b)
    return a[1] < b[1]
  end)
  return wire.describe(list)
end

---@param schema rekindle.Schema
---@param message table
---@return string bytes
function protobuf.encode(schema, message)
  return assert(wire.encode(schema, message))
end

protobuf.decode = wire.decode

---Replaces a file by a message, which is never held in memory as a whole.
---@param schema rekindle.Schema
---@param message table
---@param path string
function protobuf.save(schema, message, path)
  replace(path, function(file)
    local bytes = wire.encode(schema, message, (native.on_disk(file)))
    if bytes then file:writeString(bytes) end -- for a pipe or a device
  end)
end

---Reads a file that is one message.
---@param schema rekindle.Schema
---@param path string
---@return table message
function protobuf.load(schema, path)
  local ok, result = pcall(function()
    return wire.decode(schema, torch.ByteTensor(torch.ByteStorage(path)))
  end)
  if ok then return result end
  error(("cannot read %s: %s"):format(path, (tostring(result):gsub("^%S+%.lua:%d+: ", ""))), 0)
end

return protobuf
