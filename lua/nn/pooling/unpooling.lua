---Layers that put each value back where a max pooling found it, among zeros.
local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")
local window = require("nn.convolution.window")

local Module = require("nn.package").Module

---@param class table
---@param pooling_class string
---@param size_fields string[] where the pooling records its input's size
local function reverses(class, pooling_class, size_fields)
  function class:__init(pooling)
    Module.__init(self)
    local suits = torch.isTypeOf(pooling, pooling_class)
    self.pooling = check.that(self, suits, "an " .. pooling_class, pooling)
  end

  ---The pooling's indices, a row for each plane, and the sizes of what it pooled.
  local function indices_for(module, input)
    local pooling, axes = module.pooling, #size_fields
    window.check_input(module, input, axes + 1)
    local matches = pooling.indices and pooling.indices:isSameSizeAs(input)
    check.that(module, matches, "an input the size of its pooling's last output", input)
    local sizes, area = input:size(), 1
    for i, field in ipairs(size_fields) do
      local dim = input:dim() - axes + i
      sizes[dim], area = pooling[field], area * input:size(dim)
    end
    return pooling.indices:contiguous():view(-1, area), sizes
  end

  function class:updateOutput(input)
    local indices, sizes = indices_for(self, input)
    local planes = self.output:resize(sizes):zero():view(indices:size(1), -1)
    planes:scatter(2, indices, input:contiguous():viewAs(indices))
    return self.output
  end

  function class:updateGradInput(input, gradOutput)
    local indices, sizes = indices_for(self, input)
    local planes = gradOutput:contiguous():view(sizes):view(indices:size(1), -1)
    return self.gradInput:gather(planes, 2, indices):resizeAs(input)
  end

  ---@type autograd.LayerRule
  function class:__functional(F, x)
    return torch.isTensor(x) and F.linear(F.unpooling(self, F.plain(x)), x) or nil
  end

  ---The pooling is repeated for its indices, which count through the whole batch.
  ---@type onnx.Converter
  function class:__onnx(call)
    local graph = call.graph
    local pooling = graph.notes[self.pooling] or error("ONNX has no indices for its pooling", 0)
    local indices = graph:reshape(select(2, graph:add_with_indices("MaxPool", pooling)), { -1 })
    local zeros = graph:reshape(graph:add("Expand", { 0, graph:sizes(pooling[1], 0, -1) }), { -1 })
    local y = graph:add("ScatterElements", { zeros, indices, graph:reshape(call.x, { -1 }) })
    return graph:reshape(y, graph:sizes(pooling[1], -call.output:dim(), -1))
  end

  function class:empty()
    self:clearState()
  end

  function class:__tostring__()
    return ("%s associated to %s"):format(torch.type(self), self.pooling)
  end
end

---`nn.SpatialMaxUnpooling(pooling)` reverses the last forward pass of a SpatialMaxPooling.
---Shapes: the pooling's output -> the pooling's input
---@class nn.SpatialMaxUnpooling: nn.Module
local Spatial = define("nn.SpatialMaxUnpooling", "nn.Module")
reverses(Spatial, "nn.SpatialMaxPooling", { "iheight", "iwidth" })

---`nn.VolumetricMaxUnpooling(pooling)` reverses the last forward pass of a VolumetricMaxPooling.
---Shapes: the pooling's output -> the pooling's input
---@class nn.VolumetricMaxUnpooling: nn.Module
local Volumetric = define("nn.VolumetricMaxUnpooling", "nn.Module")
reverses(Volumetric, "nn.VolumetricMaxPooling", { "itime", "iheight", "iwidth" })
