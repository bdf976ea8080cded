---torch.Generator, and sampling by the alias method.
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

---@param name string
---@param expected string
---@param given any
local function refuse(name, expected, given)
  error(("torch.%s: expected %s, got %s"):format(name, expected, torch.type(given)), 3)
end

---Prepares for drawing from `probabilities` in constant time.
---@param probabilities torch.Tensor
---@param state? torch.Tensor[] an earlier state whose tensors are reused
---@return torch.Tensor[] state
function torch.multinomialAliasSetup(probabilities, state)
  if not torch.isTensor(probabilities) then
    refuse("multinomialAliasSetup", "a tensor of probabilities", probabilities)
  end
  state = state or {}
  if type(state) ~= "table" then refuse("multinomialAliasSetup", "a table as the state", state) end
  state[1], state[2] = torch.multinomialAliasSetup_(probabilities, state[1], state[2])
  return state
end

---Fills `result` with draws.
---@param result torch.Tensor
---@param state torch.Tensor[]
---@return torch.Tensor result
function torch.multinomialAlias(result, state)
  if not torch.isTensor(result) then refuse("multinomialAlias", "a tensor to fill", result) end
  if not (type(state) == "table" and torch.isTensor(state[1]) and torch.isTensor(state[2])) then
    refuse("multinomialAlias", "a state from torch.multinomialAliasSetup", state)
  end
  return torch.multinomialAlias_(result, state[1], state[2])
end
