local check = require("nn.check")
local define = require("nn.define")
local lower_wrapper = require("nn.lowering.Graph").lower_wrapper
local passes = require("nn.passes")
local placing = require("nn.devices.placing")
local tree = require("torch.support.tree")

---Keeps a module on one GPU and runs it there, fetching its operands from whichever GPUs hold them.
---@class nn.GPU: nn.Container
---@field device integer
---@field outdevice integer
local GPU, parent = define("nn.GPU", "nn.Container")
GPU.__is_wrapper = true

GPU.lower = lower_wrapper

---The copies that each module has made between GPUs, by what they are copies of.
---@type table<nn.GPU, table<string, any>>
local buffers_of = setmetatable({}, { __mode = "k" })

---@param self nn.GPU
---@return integer?
local function gpu_of(self)
  return placing.is_gpu_type(self._type) and self.device or nil
end

---@param module nn.Module
---@param device integer
---@param outdevice? integer where the output goes; by default `device`
function GPU:__init(module, device, outdevice)
  parent.__init(self)
  self.device = check.number(self, "the device", device)
  self.outdevice = check.number(self, "outdevice", outdevice or device)
  self.modules[1] = check.module(self, module)
  if placing.is_gpu_type(module:type()) then self:type(module:type()) end
end

---Returns `value` with its tensors on a GPU, or with each where its match in a like value is.
---@param self nn.GPU
---@param role string
---@param value any
---@param where any a GPU, or that value
---@return any
local function fetch(self, role, value, where)
  if not gpu_of(self) then return value end
  buffers_of[self] = buffers_of[self] or {}
  local buffers = buffers_of[self]
  local copies = tree.zip(function(leaf, buffer, match)
    local from, to = placing.gpu_of(leaf), tonumber(where) or placing.gpu_of(match)
    return from and to and from ~= to and placing.copy(buffer, leaf, to) or nil
  end, value, buffers[role], where)
  buffers[role] = copies
  return tree.map(function(leaf, copy)
    return copy or leaf
  end, value, copies)
end

---@param self nn.GPU
---@param method string
---@param input any
---@param gradOutput? any
---@param factor? number
---@return any
local function call(self, method, input, gradOutput, factor)
  return placing.on(gpu_of(self), function()
    return self:rethrowErrors(self.modules[1], 1, method, input, gradOutput, factor)
  end)
end

---@param input any
---@return any
function GPU:updateOutput(input)
  local fetched = fetch(self, "input", input, self.device)
  self._input = fetched
  self.output = fetch(self, "output", call(self, "updateOutput", fetched), self.outdevice)
  return self.output
end

---The backward methods reuse the input that forward fetched, which the module may have changed.
---@param self nn.GPU
---@param method string
---@param input any
---@param gradOutput any
---@param factor? number
---@return any
local function call_backward(self, method, input, gradOutput, factor)
  local fetched = gpu_of(self) and self._input or input
  return call(self, method, fetched, fetch(self, "gradOutput", gradOutput, self.device), factor)
end

---@param input any
---@param gradOutput any
---@return any
function GPU:updateGradInput(input, gradOutput)
  passes.prepare_backward(self, input)
  local gradient = call_backward(self, "updateGradInput", input, gradOutput)
  self.gradInput = fetch(self, "gradInput", gradient, input)
  return self.gradInput
end

---@param input any
---@param gradOutput any
---@param scale? number
---@return any
function GPU:backward(input, gradOutput, scale)
  passes.prepare_backward(self, input)
  local gradient = call_backward(self, "backward", input, gradOutput, scale or 1)
  self.gradInput = fetch(self, "gradInput", gradient, input)
  return self.gradInput
end

for _, method in ipairs({ "accGradParameters", "accUpdateGradParameters" }) do
  GPU[method] = function(self, input, gradOutput, factor)
    call_backward(self, method, input, gradOutput, factor or 1)
  end
end

---@param type? string
---@param tensorCache? table
---@return any
function GPU:type(type, tensorCache)
  if not type then return self._type end
  buffers_of[self], self._input = nil, nil
  return placing.convert(self, type, tensorCache, self.device)
end

---Moves the module to another GPU.
---@param device integer
---@return nn.GPU self
function GPU:setDevice(device)
  if self.outdevice == self.device then self.outdevice = device end
  self.device = check.number(self, "the device", device)
  placing.settle(self.modules[1], gpu_of(self))
  return self
end

---@return nn.GPU self
function GPU:clearState()
  buffers_of[self], self._input = nil, nil
  return parent.clearState(self)
end

---The type and the GPU come first, so that the tensors can be read straight onto it.
---@param file any
function GPU:write(file)
  file:writeObject({ self._type, self.device })
  parent.write(self, file)
end

---@param file any
function GPU:read(file)
  local type_name, device = unpack(file:readObject())
  local gpu = placing.is_gpu_type(type_name) and placing.available(device) or nil
  placing.on(gpu, function()
    parent.read(self, file)
  end)
  if gpu then
    self.device, self.outdevice = gpu, placing.available(self.outdevice or device) or gpu
  end
end

---@return string
function GPU:__tostring__()
  return ("nn.GPU(%d) @ %s"):format(self.device, tostring(self.modules[1]))
end
