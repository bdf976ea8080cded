local check = require("nn.check")
local define = require("nn.define")
local names = require("nn.names")
local nn = require("nn.package")
local tensor_classes = require("torch.tensor.classes")
local torch = require("torch")

require("nn.graph.DAG")

---A Linear layer with a learned change of low rank: `linear(x) + alpha / rank * B(A(x))`. B starts
---at zero, so the output starts as the layer's. It takes the layer's name, and its parts have
---PEFT's: `base_layer`, `lora_A` and `lora_B`. `rekindle.lora` adds these to a whole model.
---@class nn.LoRA: nn.DAG
---@field rank integer as the constructor was given it, like the next two
---@field alpha number
---@field dropout number
local LoRA, DAG = define("nn.LoRA", "nn.DAG")
LoRA.__arguments = { kinds = { rank = "number", dropout = "number" } }

local BASE, A, B = 1, 2, 3

---@param linear nn.Linear
---@param rank integer
---@param alpha? number `rank` by default
---@param dropout? number the probability of dropping each input of A; 0 by default
function LoRA:__init(linear, rank, alpha, dropout)
  DAG.__init(self)
  check.that(self, torch.isTypeOf(linear, "nn.Linear"), "an nn.Linear", linear)
  check.size(self, "rank", rank)
  self.rank, self.alpha, self.dropout = rank, alpha or rank, dropout or 0
  local outputs, inputs = linear.weight:size(1), linear.weight:size(2)
  local a, b = nn.Linear(inputs, rank, false), nn.Linear(rank, outputs, false)
  local input, sum = nn.Identity(), nn.CAddTable(true)
  -- Scaling between A and B touches the fewest numbers.
  local route = { input, a, nn.MulConstant(self.alpha / rank, true), b, sum }
  if self.dropout ~= 0 then table.insert(route, 2, nn.Dropout(self.dropout)) end
  b.weight:zero()
  self._type = tensor_classes.compute_type(linear.weight)
  for _, module in ipairs(route) do
    module:type(self._type)
    if linear.train == false then module:evaluate() end
  end
  self:add(linear):add(a):add(b):connect(unpack(route)):connect(input, linear, sum)
  self:setInput(input):setOutput(sum)
  self._paths = { [BASE] = "base_layer", [A] = "lora_A", [B] = "lora_B" }
  self._name, self.train = names.of(linear), linear.train
end

---Adds the change to the Linear layer's weight, and starts the change anew from zero. The weight
---becomes a new tensor in the type that is computed in, so nothing is rounded away, and a weight
---that was tied to it stays as it was.
---@return nn.Linear linear which now gives this module's outputs by itself
function LoRA:merge()
  local linear, a, b = self.modules[BASE], self.modules[A].weight, self.modules[B].weight
  local weight = a.new(linear.weight:size()):copy(linear.weight)
  linear.weight = weight:addmm(self.alpha / self.rank, b, a)
  linear.gradWeight = linear.gradWeight and linear.gradWeight:clone()
  b:zero()
  return linear
end

---Starts the change anew, and leaves the Linear layer as it is.
function LoRA:reset()
  self.modules[A]:reset()
  self.modules[B].weight:zero()
end

---@return string
function LoRA:__tostring__()
  return ("%s(rank %d) @ %s"):format(torch.type(self), self.rank, tostring(self.modules[BASE]))
end
