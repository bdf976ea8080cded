---The class of generators, and the alias method's state as one table.
local class = require("torch.class")
local native = require("torch.native")
local torch = require("torch.package")

---@class torch.Generator
local Generator = class.declare("torch.Generator", {
  metatable = native.Generator,
  new = native.new_generator,
  factory = native.new_generator,
})

torch._gen = native.default_generator

---@param file table a torch.File
function Generator:write(file)
  file:writeByte(torch.getRNGState(self):storage())
end

---@param file table a torch.File
function Generator:read(file)
  local size = torch.getRNGState(self):nElement()
  torch.setRNGState(self, torch.ByteTensor(file:readByte(size)))
end

---Prepares for drawing from `probabilities` in constant time.
---@param probabilities torch.Tensor
---@param state? torch.Tensor[] one to use again
---@return torch.Tensor[] state
function torch.multinomialAliasSetup(probabilities, state)
  state = state or {}
  state[1], state[2] = torch.multinomialAliasSetup_(probabilities, state[1], state[2])
  return state
end

---Fills `result` with draws.
---@param result torch.Tensor
---@param state torch.Tensor[]
---@return torch.Tensor result
function torch.multinomialAlias(result, state)
  return torch.multinomialAlias_(result, state[1], state[2])
end
