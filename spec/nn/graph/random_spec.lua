-- Random graphs, built as nn.DAG and as nn.gModule, against an evaluator that copies every value.
local nn = require("nn")
local torch = require("torch")
require("nngraph")

local WIDTH = 3

local function pick(list)
  return list[torch.random(#list)]
end

-- Each makes a module and says how many predecessors it takes.
local makers = {
  function()
    return nn.Linear(WIDTH, WIDTH), 1
  end,
  function()
    return pick({ nn.Tanh, nn.Sigmoid, nn.Identity })(), 1
  end,
  function()
    return pick({ nn.LeakyReLU, nn.MulConstant, nn.AddConstant })(0.5, true), 1
  end,
  function()
    return nn.Sequential():add(nn.View(-1, WIDTH)):add(nn.ELU(1, true)):add(nn.Add(WIDTH)), 1
  end,
  function()
    return nn.CAddTable(torch.random(2) == 1), torch.random(2, 4)
  end,
  function()
    return pick({ nn.CMulTable, nn.CSubTable })(), 2
  end,
  function()
    return nn.SelectTable(torch.random(2)), 2
  end,
}

-- Nodes 1 and 2 are the inputs. Every node that nothing reads is an output, and so are some others.
local function random_nodes()
  local nodes, outputs, is_read = {}, {}, {}
  for i = 1, torch.random(3, 14) do
    local module, count = makers[torch.random(i <= 2 and 4 or #makers)]()
    nodes[i] = { module = module }
    for k = 1, i <= 2 and 0 or count do
      nodes[i][k] = torch.random(i - 1)
      is_read[nodes[i][k]] = true
    end
  end
  for i = 1, #nodes do
    if not is_read[i] or torch.random(6) == 1 then table.insert(outputs, i) end
  end
  table.insert(outputs, torch.random(#nodes))
  return nodes, outputs
end

local function map(list, fn)
  local mapped = {}
  for i, item in ipairs(list) do
    mapped[i] = fn(item)
  end
  return mapped
end

local function evaluate(nodes, outputs, inputs)
  local values = {}
  local function copy_of(i)
    return values[i]:clone()
  end
  for i, node in ipairs(nodes) do
    local input = i <= 2 and inputs[i]:clone() or #node == 1 and copy_of(node[1])
    values[i] = node.module:forward(input or map(node, copy_of)):clone()
  end
  return map(outputs, copy_of)
end

local builders = {}

builders["nn.DAG"] = function(nodes, outputs)
  local dag = nn.DAG()
  local function module_of(i)
    return nodes[i].module
  end
  for _, i in ipairs(torch.randperm(#nodes):totable()) do
    for _, source in ipairs(nodes[i]) do
      dag:connect(module_of(source), module_of(i))
    end
  end
  return dag:setInput(map({ 1, 2 }, module_of)):setOutput(map(outputs, module_of))
end

builders["nn.gModule"] = function(nodes, outputs)
  local made = {}
  local function node_of(i)
    return made[i]
  end
  for i, node in ipairs(nodes) do
    made[i] = i <= 2 and node.module() or node.module(map(node, node_of))
  end
  return nn.gModule(map({ 1, 2 }, node_of), map(outputs, node_of))
end

local function random_tensor()
  return torch.randn(2, WIDTH)
end

local function dot(a, b)
  local sum = 0
  for i = 1, #a do
    sum = sum + a[i]:dot(b[i])
  end
  return sum
end

-- The derivative of `loss` along a random direction of `tensors`, and what `gradients` make of it.
local function derivatives(loss, tensors, gradients)
  local direction = map(tensors, function(tensor)
    return tensor:clone():normal()
  end)
  local function move(step)
    for i, tensor in ipairs(tensors) do
      tensor:add(step, direction[i])
    end
    return loss()
  end
  local derivative = (move(1e-6) - move(-2e-6)) / 2e-6
  move(1e-6)
  return derivative, dot(gradients, direction)
end

local function check(model, nodes, outputs, in_two_passes)
  local inputs, weights = map({ 1, 2 }, random_tensor), map(outputs, random_tensor)
  local given = torch.cat({ torch.cat(inputs), torch.cat(weights) })
  model:zeroGradParameters()
  local output = torch.cat(model:forward(inputs))
  if in_two_passes then
    model:updateGradInput(inputs, weights)
    model:accGradParameters(inputs, weights)
  else
    model:backward(inputs, weights)
  end
  assert.is_true(given:equal(torch.cat({ torch.cat(inputs), torch.cat(weights) })))

  local gradients = map(model.gradInput, torch.Tensor().clone)
  local parameters, parameter_gradients = model:parameters()
  local function loss()
    return dot(evaluate(nodes, outputs, inputs), weights)
  end
  assert.near(0, output:dist(torch.cat(evaluate(nodes, outputs, inputs))), 1e-12)
  for _, pair in ipairs({ { inputs, gradients }, { parameters, parameter_gradients } }) do
    local measured, claimed = derivatives(loss, pair[1], pair[2])
    assert.near(measured, claimed, 1e-5 * (1 + math.abs(measured)))
  end
end

for class, build in pairs(builders) do
  describe("a random " .. class, function()
    it("has the outputs and derivatives of its modules run one by one", function()
      for seed = 1, 150 do
        torch.manualSeed(seed)
        local nodes, outputs = random_nodes()
        local model = build(nodes, outputs)
        local clones = torch.deserialize(torch.serialize(nodes))
        for i, clone in ipairs(clones) do
          clone.module:share(nodes[i].module, "weight", "bias")
        end
        check(model, clones, outputs, false)
        check(model, clones, outputs, true)
      end
    end)
  end)
end
