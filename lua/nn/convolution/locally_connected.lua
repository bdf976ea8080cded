local check = require("nn.check")
local define = require("nn.define")
local export = require("nn.convolution.export")
local filters = require("nn.convolution.filters")
local torch = require("torch")
local values = require("nn.values")
local window = require("nn.convolution.window")

---`nn.SpatialConvolutionLocal(nInputPlane, nOutputPlane, iW, iH, kW, kH, [dW = 1, dH = 1, padW = 0,
---padH = padW])` is SpatialConvolution with separate filters at each place of an `iW` by `iH`
---image.
---Shapes: `[N x] nInputPlane x iH x iW` -> `[N x] nOutputPlane x H' x W'`
---@class nn.SpatialConvolutionLocal: nn.Module
local Local, Module = define("nn.SpatialConvolutionLocal", "nn.Module")
Local.__is_bilinear = true

local SETTINGS = { { "i" }, { "k" }, { "d", default = 1 }, { "pad", default = 0, repeats = true } }

---@param inputs integer
---@param outputs integer
---@param ... number?
function Local:__init(inputs, outputs, ...)
  Module.__init(self)
  self.nInputPlane, self.nOutputPlane = inputs, outputs
  window.assign(self, window.SPATIAL, SETTINGS, ...)
  for _, axis in ipairs(window.SPATIAL) do
    local room, step =
      self["i" .. axis] + 2 * self["pad" .. axis] - self["k" .. axis], self["d" .. axis]
    check.that(self, room >= 0, "a kernel that fits the image", self["k" .. axis])
    check.that(self, step >= 1, "a stride of at least 1", step)
    self["o" .. axis] = math.floor(room / step) + 1
  end
  local sizes = { self.oH, self.oW, outputs, inputs, self.kH, self.kW }
  filters.create(self, sizes, { outputs, self.oH, self.oW })
end

filters.initialized_by(Local, filters.window_fan_in)

---A padded batch of zeros for `input`, as two views: its unpadded part, and its windows as
---oH x oW x batch x channels x kH x kW.
---@param self table
---@param input torch.Tensor
---@return torch.Tensor, torch.Tensor
local function padded_zeros(self, input)
  local batch = window.check_input(self, input, 3, self.nInputPlane) and input:size(1) or 1
  local height, width = input:size(input:dim() - 1), input:size(input:dim())
  local expected = ("images of %dx%d"):format(self.iH, self.iW)
  check.that(self, height == self.iH and width == self.iW, expected, input)
  local padded = input.new(batch, self.nInputPlane, height + 2 * self.padH, width + 2 * self.padW)
  return padded:zero():narrow(3, self.padH + 1, height):narrow(4, self.padW + 1, width),
    padded:unfold(3, self.kH, self.dH):unfold(4, self.kW, self.dW):permute(3, 4, 1, 2, 5, 6)
end

---@param tensor torch.Tensor oH x oW x rows x ...
---@param self table
---@return torch.Tensor matrices one for each place
local function by_place(tensor, self)
  return tensor:contiguous():view(self.oH * self.oW, tensor:size(3), -1)
end

---Only the weight's count matters, since scripts give it other shapes.
---@param self table
---@return torch.Tensor filters places x outputs x elements of a window
local function filters_by_place(self)
  return self.weight:contiguous():view(self.oH * self.oW, self.nOutputPlane, -1)
end

---@param self table
---@param input torch.Tensor
---@return torch.Tensor
local function patches(self, input)
  local inside, windows = padded_zeros(self, input)
  inside:copy(input)
  return by_place(windows, self)
end

---@param self table
---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor gradients places x batch x outputs
local function output_gradients(self, input, gradOutput)
  local samples = window.check_input(self, input, 3) and input:size(1) or 1
  local batch = check.gradient(self, gradOutput, { samples, self.nOutputPlane, self.oH, self.oW })
  return by_place(batch:permute(3, 4, 1, 2), self)
end

---@param input torch.Tensor
---@return torch.Tensor
function Local:updateOutput(input)
  local products = torch.bmm(patches(self, input), filters_by_place(self):transpose(2, 3))
  local output = products:view(self.oH, self.oW, -1, self.nOutputPlane):permute(3, 4, 1, 2)
  if input:dim() == 3 then output = output[1] end
  self.output:resizeAs(output):copy(output)
  return self.bias and self.output:add(self.bias:view(-1, self.oH, self.oW)) or self.output
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor?
function Local:updateGradInput(input, gradOutput)
  if not self.gradInput then return nil end
  local inside, windows = padded_zeros(self, input)
  windows:add(torch.bmm(output_gradients(self, input, gradOutput), filters_by_place(self)))
  self.gradInput = values.apart(self.gradInput, gradOutput)
  return self.gradInput:resizeAs(input):copy(inside)
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@param scale? number
function Local:accGradParameters(input, gradOutput, scale)
  local gradients = output_gradients(self, input, gradOutput)
  self.gradWeight:add(scale or 1, torch.bmm(gradients:transpose(2, 3), patches(self, input)))
  if self.bias then self.gradBias:add(scale or 1, gradients:sum(2):transpose(1, 3)) end
end

Local.__onnx = export.batched(function(self, call, x)
  local graph, places = call.graph, self.oH * self.oW
  x = graph:add("Pad", { x, { 0, 0, self.padH, self.padW, 0, 0, self.padH, self.padW } })
  x = graph:windows(graph:windows(x, 3, self.kW, self.dW), 2, self.kH, self.dH)
  local rows = graph:reshape(graph:permute(x, { 1, 3, 5, 2, 4, 6 }), { 0, places, 1, -1 })
  local y = graph:add("MatMul", { rows, filters_by_place(self):transpose(2, 3) })
  y = graph:permute(graph:reshape(y, { 0, self.oH, self.oW, -1 }), { 1, 4, 2, 3 })
  return graph:affine(y, nil, self.bias and self.bias:view(-1, self.oH, self.oW))
end)

---@return string
function Local:__tostring__()
  local image = window.text(self, window.SPATIAL, "i", "x")
  local details = image .. ", " .. window.describe(self, window.SPATIAL)
  return filters.describe(self, window.SPATIAL, details)
end
