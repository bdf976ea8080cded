---Containers that join their modules' outputs into one tensor.
local Graph = require("nn.lowering.Graph")
local arguments = require("nn.arguments")
local branches = require("nn.containers.branches")
local check = require("nn.check")
local define = require("nn.define")
local describe = require("nn.describe")
local native = require("nn.native")
local passes = require("nn.passes")
local torch = require("torch")
local values = require("nn.values")

---The part of `whole` that holds `part`, from `start` along `dim` and centred along the others.
---@param whole torch.Tensor
---@param part torch.Tensor
---@param dim integer
---@param start integer
---@return torch.Tensor
local function window(whole, part, dim, start)
  whole = whole:narrow(dim, start, part:size(dim))
  for d = 1, math.min(whole:dim(), part:dim()) do
    local margin = whole:size(d) - part:size(d)
    if margin > 0 then whole = whole:narrow(d, math.floor(margin / 2) + 1, part:size(d)) end
  end
  return whole
end

---@param self nn.Container
---@param i integer
---@return any
local function output_of(self, i)
  return passes.claimed(self)[i].output
end

---The sizes of the joined output.
---@param self nn.Container
---@param dim integer
---@param count integer how many modules take part
---@param pads boolean whether smaller outputs are padded instead of refused
---@return integer[]
local function joined_sizes(self, dim, count, pads)
  local first = output_of(self, 1)
  local sizes = first:size():totable()
  for i = 2, count do
    local part = check.tensor(self, output_of(self, i), "the output of module " .. i)
    local fits = part:dim() == #sizes
    for d = 1, fits and #sizes or 0 do
      fits = fits and (d == dim or pads or part:size(d) == sizes[d])
      sizes[d] = d == dim and sizes[d] + part:size(d) or math.max(sizes[d], part:size(d))
    end
    if not fits then
      local expected = "the output of module %d to match the %s of module 1 outside dimension %d"
      check.that(self, false, expected:format(i, describe.value(first), dim), part)
    end
  end
  return sizes
end

---@param self nn.Container
---@param given integer the dimension, as the caller gave it
---@return integer
local function joined_dimension(self, given)
  if not self.modules[1] then check.fail(self, "it has no modules yet") end
  local first = check.tensor(self, output_of(self, 1), "the output of module 1")
  if first:dim() == 0 then check.fail(self, "module 1 has no output: run a forward pass first") end
  return check.dimension(self, first, given)
end

---@param self nn.Container
---@param given integer
---@param count integer
---@param pads boolean
---@return torch.Tensor
local function join(self, given, count, pads)
  local dim, start = joined_dimension(self, given), 1
  local first = output_of(self, 1)
  if torch.type(self.output) ~= torch.type(first) then self.output = first.new() end
  self.output:resize(unpack(joined_sizes(self, dim, count, pads)))
  if pads then self.output:zero() end
  for i = 1, count do
    local part = output_of(self, i)
    window(self.output, part, dim, start):copy(part)
    start = start + part:size(dim)
  end
  return self.output
end

---The part of gradOutput that belongs to module `i`.
---@param self nn.Container
---@param i integer
---@param given integer
---@param gradOutput torch.Tensor
---@return torch.Tensor
local function gradient_part(self, i, given, gradOutput)
  local dim, start = joined_dimension(self, given), 1
  for before = 1, i - 1 do
    start = start + output_of(self, before):size(dim)
  end
  return window(gradOutput, output_of(self, i), dim, start)
end

---@param self nn.Container
---@param _ nn.Value
---@param gradOutput any
local function check_gradient(self, _, gradOutput)
  if self.output:dim() == 0 then check.fail(self, "backward needs a forward pass first") end
  if check.tensor(self, gradOutput, "gradOutput"):isSameSizeAs(self.output) then return end
  local sizes = describe.value(self.output)
  check.that(self, false, "a gradOutput of size " .. sizes, gradOutput)
end

---@param self nn.Concat
---@param input nn.Value
local function run_modules(self, input)
  native.keep(input)
  self.output = values.apart(self.output, input)
  for i, module in ipairs(passes.claim(self, self.modules)) do
    module.output = self:rethrowErrors(module, i, "updateOutput", input)
  end
end

---Applies each module to the same input, and joins their outputs along one dimension.
---Shapes: `x` -> the outputs, joined along `dimension`
---@class nn.Concat: nn.Container
local Concat, parent = define("nn.Concat", "nn.Container")
Concat.__arguments = { extra = arguments.add_module }
Concat.__runs_each_once = true

---@param dimension integer
function Concat:__init(dimension)
  parent.__init(self)
  self.outputSize = torch.LongStorage()
  self.dimension = check.number(self, "dimension", dimension)
end

---@param input nn.Value
---@return torch.Tensor
function Concat:updateOutput(input)
  run_modules(self, input)
  self.outputSize = join(self, self.dimension, #self.modules, false):size()
  return self.output
end

branches.define_backward(Concat, {
  fused = true,
  prepare = check_gradient,
  operands = function(self, i, input, gradOutput)
    return input, gradient_part(self, i, self.dimension, gradOutput)
  end,
})

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function Concat:lower(graph, input)
  if not self.modules[1] then return nil end
  local parts = branches.lower(graph, self.modules, input)
  return graph:layer("JoinTable", { dimension = self.dimension }, parts)
end

Concat.__tostring__ = branches.describe

---Like Concat, but an output that is smaller in another dimension is centred and padded with zeros.
---Shapes: `x` -> the outputs, joined along `dimension`
---@class nn.DepthConcat: nn.Concat
local DepthConcat = define("nn.DepthConcat", "nn.Concat")
DepthConcat.__arguments = { extra = arguments.add_module }
DepthConcat.__runs_each_once = true

---@param input nn.Value
---@return torch.Tensor
function DepthConcat:updateOutput(input)
  run_modules(self, input)
  self.outputSize = join(self, self.dimension, #self.modules, true):size()
  return self.output
end

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function DepthConcat:lower(graph, input)
  if not self.modules[1] then return nil end
  local parts = branches.lower(graph, self.modules, input)
  return graph:layer("DepthJoin", { dimension = self.dimension }, parts)
end

local DepthJoin = Graph.layer_members("DepthJoin")

---Each input is centred among zeros, to the size of the largest.
---@type onnx.Converter
function DepthJoin:__onnx(call)
  local dim, dims = check.dimension(self, call.output, self.dimension), call.output:dim()
  local parts = { axis = dim - 1 }
  for i, input in ipairs(call.input) do
    local pads, smaller = {}, false
    for d = 1, dims do
      local lack = d == dim and 0 or call.output:size(d) - input:size(d)
      pads[d], pads[dims + d] = math.floor(lack / 2), math.ceil(lack / 2)
      smaller = smaller or lack > 0
    end
    parts[i] = smaller and call.graph:add("Pad", { call.x[i], pads }) or call.x[i]
  end
  return call.graph:add("Concat", parts)
end

passes.track(DepthConcat)

---Applies its i-th module to the i-th slice of the input, and joins their outputs. Modules beyond
---the last slice are left out.
---Shapes: a slice for each module along `inputDimension` -> the outputs, joined along
---`outputDimension`
---@class nn.Parallel: nn.Container
local Parallel = define("nn.Parallel", "nn.Container")
Parallel.__arguments = { extra = arguments.add_module }
Parallel.__runs_each_once = true

---@param inputDimension integer along which the input is sliced
---@param outputDimension integer along which the outputs are joined
function Parallel:__init(inputDimension, outputDimension)
  parent.__init(self)
  self.inputDimension = inputDimension and check.number(self, "inputDimension", inputDimension)
  self.outputDimension = outputDimension and check.number(self, "outputDimension", outputDimension)
end

---A slice of a vector is a vector of one element.
---@param self nn.Parallel
---@param tensor torch.Tensor
---@param i integer
---@return torch.Tensor
local function slice(self, tensor, i)
  local dim = check.dimension(self, tensor, self.inputDimension)
  return tensor:dim() == 1 and tensor:narrow(1, i, 1) or tensor:select(dim, i)
end

---@param self nn.Parallel
---@param input torch.Tensor
---@return integer
local function slice_count(self, input)
  local dim = check.dimension(self, input, self.inputDimension)
  if input:size(dim) > #self.modules then
    local expected = ("at most %d slices along dimension %d"):format(#self.modules, dim)
    check.that(self, false, expected, input)
  end
  return input:size(dim)
end

---@param input torch.Tensor
---@return torch.Tensor
function Parallel:updateOutput(input)
  local count = slice_count(self, input)
  native.keep(input)
  self.output = values.apart(self.output, input)
  local modules = passes.claim(self, self.modules)
  for i = 1, count do
    local module = modules[i]
    module.output = self:rethrowErrors(module, i, "updateOutput", slice(self, input, i))
  end
  return join(self, self.outputDimension, count, false)
end

branches.define_backward(Parallel, {
  prepare = function(self, input, gradOutput)
    check_gradient(self, input, gradOutput)
    self.gradInput = values.apart(self.gradInput, gradOutput)
    return slice_count(self, input)
  end,
  operands = function(self, i, input, gradOutput)
    return slice(self, input, i), gradient_part(self, i, self.outputDimension, gradOutput)
  end,
  collect = function(self, i, gradient, input)
    if i == 1 then self.gradInput = values.zeros(self.gradInput, input) end
    if gradient then slice(self, self.gradInput, i):copy(gradient) end
  end,
})

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function Parallel:lower(graph, input)
  if not (self.modules[1] and graph:is_tensor(input)) then return nil end
  local tensor = graph:data(input)
  local count = tensor and slice_count(self, tensor) or #self.modules
  local slices = graph:slices(input, count, self.inputDimension)
  local parts = branches.lower(graph, self.modules, input, slices)
  return graph:layer("JoinTable", { dimension = self.outputDimension }, parts)
end

Parallel.__tostring__ = branches.describe

local Slices = Graph.layer_members("Slices")

---@type onnx.Converter
function Slices:__onnx(call)
  local axis = check.dimension(self, call.input, self.dimension, self.nInputDims) - 1
  local part = call.graph:slice(call.x, axis, self.index, self.index + self.length - 1)
  return call.output:dim() < call.input:dim() and call.graph:add("Squeeze", { part, { axis } })
    or part
end
