---Writes TensorBoard's event files. See docs/training.md.
local crc32c = require("rekindle.crc32c")
local ffi = require("ffi")
local graph_def = require("rekindle.tensorboard.graph")
local log = require("torch.file.log")
local options = require("rekindle.options")
local paths = require("paths")
local protobuf = require("rekindle.protobuf")
local sys = require("sys")
local torch = require("torch")
local valid_utf8 = require("torch.support.valid_utf8")
local world = require("rekindle.distributed.world")

local message = protobuf.message

-- The messages of event.proto, summary.proto and histogram.proto, with their numbers there.

local Image = message("Summary.Image", {
  height = { 1, "int" },
  width = { 2, "int" },
  colorspace = { 3, "int" },
  encoded_image_string = { 4, "bytes" },
})

local Histogram = message("HistogramProto", {
  min = { 1, "double" },
  max = { 2, "double" },
  num = { 3, "double" },
  sum = { 4, "double" },
  sum_squares = { 5, "double" },
  bucket_limit = { 6, "double", repeated = true, packed = true },
  bucket = { 7, "double", repeated = true, packed = true },
})

local Value = message("Summary.Value", {
  tag = { 1, "string" },
  simple_value = { 2, "float" },
  image = { 4, Image },
  histo = { 5, Histogram },
})

local Event = message("Event", {
  wall_time = { 1, "double" },
  step = { 2, "int" },
  file_version = { 3, "string" },
  graph_def = { 4, "bytes" },
  summary = { 5, message("Summary", { value = { 1, Value, repeated = true } }) },
  session_log = { 7, message("SessionLog", { status = { 1, "int" } }) },
})

local SESSION_START, BUCKETS = 1, 64

local TENSOR = options.kind("a tensor with elements", function(value)
  return torch.isTensor(value) and value:dim() > 0
end)

local tensorboard = {}

---@class rekindle.TensorBoard
---@field path? string of its event file; only the first rank has one
---@field package file? file*
---@field package is_closed? boolean
local Writer = {}
Writer.__index = Writer

---Bytes and their masked CRC32C. A TFRecord is its length in this form, and then its data.
---@param bytes string
---@return string
local function with_checksum(bytes)
  local masked = (bit.ror(crc32c(bytes), 15) + 0xa282ead8) % 2 ^ 32
  return bytes .. ffi.string(ffi.new("uint32_t[1]", masked), 4)
end

---@param self rekindle.TensorBoard
---@param event table
local function append(self, event)
  event.wall_time = sys.clock()
  local bytes = protobuf.encode(Event, event)
  local length = ffi.string(ffi.new("uint64_t[1]", #bytes), 8)
  log.append(self.file, self.path, with_checksum(length) .. with_checksum(bytes))
end

---TensorBoard reads a folder's files in the order of their names, so a new one must sort last, even
---within one second or after the clock was set back.
---@param folder string
---@return string
local function next_path(folder)
  local time = os.time()
  for name in paths.files(folder) do
    time = math.max(time, (tonumber(name:match("^events%.out%.tfevents%.(%d+)")) or 0) + 1)
  end
  return paths.concat(folder, ("events.out.tfevents.%010d.rekindle"):format(time))
end

---Starts an event file. TensorBoard hides what the folder's earlier files hold from `firstStep` on.
---@param folder string which is made if it is missing
---@param firstStep? integer by default nothing is hidden
---@return rekindle.TensorBoard
function tensorboard.open(folder, firstStep)
  local caller, self = "tensorboard.open", setmetatable({}, Writer)
  options.expect(caller, "the folder", folder, options.string)
  options.expect(caller, "the first step", firstStep or 0, options.whole)
  if world.rank > 1 then return self end
  local _, cause = paths.mkdir(folder)
  if cause then options.fail(caller, "cannot make the folder %s: %s", folder, cause) end
  self.path = next_path(folder)
  self.file = log.open(self.path, "a")
  append(self, { file_version = "brain.Event:2" })
  -- TensorBoard ignores the first start that it meets, so every file has one.
  append(self, { step = firstStep or (2 ^ 53), session_log = { status = SESSION_START } })
  return self
end

---Defines a method of `(tag, data, step)` that writes one value of a summary.
---@param name string
---@param kind rekindle.Kind of the data
---@param value_of fun(data: any): table?
---@return fun(self: rekindle.TensorBoard, tag: string, data: any, step: integer)
local function summary_method(name, kind, value_of)
  local caller = "tensorboard:" .. name
  return function(self, tag, data, step)
    options.expect(caller, "the tag", tag, options.string)
    options.expect(caller, "the value of " .. tag, data, kind)
    options.expect(caller, "the step", step, options.whole)
    if self.is_closed then options.fail(caller, "the writer is closed") end
    local value = self.file and value_of(data)
    if not value then return end
    value.tag = valid_utf8(tag)
    append(self, { step = step, summary = { value = { value } } })
  end
end

Writer.scalar = summary_method("scalar", options.number, function(number)
  return { simple_value = number }
end)

---It counts the finite elements.
Writer.histogram = summary_method("histogram", TENSOR, function(tensor)
  local x = tensor:double():contiguous():view(-1)
  local is_finite = math.abs(x:sum()) < math.huge
  if not is_finite then x = x[torch.abs(x):lt(math.huge)] end
  if x:dim() == 0 then return nil end
  local low, high, count = x:min(), x:max(), x:size(1)
  local histo = { min = low, max = high, num = count, sum = x:sum(), sum_squares = x:dot(x) }
  histo.bucket_limit, histo.bucket = { high }, { count }
  if low < high then
    histo.bucket = x:histc(BUCKETS, low, high)
    for i = 1, BUCKETS do
      histo.bucket_limit[i] = i < BUCKETS and low + (high - low) * i / BUCKETS or high
    end
  end
  return { histo = histo }
end)

Writer.image = summary_method("image", TENSOR, function(picture)
  local png, dims = require("image").compressPNG(picture), picture:dim()
  return {
    image = {
      height = picture:size(dims - 1),
      width = picture:size(dims),
      colorspace = dims == 3 and picture:size(1) or 1,
      encoded_image_string = png,
    },
  }
end)

---Writes a model's graph, with a scope for each container.
---@param model nn.Module
---@param shape? nn.Shape of an input, or an input; with it the edges show sizes
function Writer:graph(model, shape)
  if not torch.isTypeOf(model, "nn.Module") then
    options.fail("tensorboard:graph", "expected a module, got %s", torch.type(model))
  end
  if self.is_closed then options.fail("tensorboard:graph", "the writer is closed") end
  if self.file then append(self, { graph_def = graph_def(model, shape) }) end
end

function Writer:close()
  if self.file then self.file:close() end
  self.file, self.is_closed = nil, true
end

return tensorboard
