local graphs = require("spec.support.graphs")
local nn = require("nn")
local torch = require("torch")

local T, plain = torch.Tensor, graphs.plain

-- 2x * 3x + 2x
local function polynomial()
  local first, twice, product, sum =
    nn.Identity(), nn.MulConstant(2), nn.CMulTable(), nn.CAddTable()
  local dag = nn.DAG():connect(first, twice, product, sum)
  dag:connect(first, nn.MulConstant(3), product):connect(twice, sum)
  return dag:setInput(first):setOutput(sum)
end

local function residual()
  local first, sum = nn.Linear(2, 2), nn.CAddTable()
  local dag = nn.DAG():connect(first, nn.Linear(2, 2), nn.ReLU(true), sum):connect(first, sum)
  return dag:setInput(first):setOutput(sum)
end

local function module_with(methods)
  local module = nn.Identity()
  for name, method in pairs(methods) do
    module[name] = method
  end
  return module
end

describe("nn.DAG", function()
  it("is also the package dagnn", function()
    assert.equal(nn.DAG, require("dagnn").DAG)
  end)

  it("sums the gradients of a module with several successors", function()
    local dag, x = polynomial(), T({ 1, 2 })
    assert.same({ 6 + 2, 24 + 4 }, plain(dag:forward(x)))
    assert.same({ 12 + 2, 10 * (24 + 2) }, plain(dag:backward(x, T({ 1, 10 }))))
  end)

  it("passes on a lone gradient without copying it", function()
    local seen
    local probe = module_with({
      updateGradInput = function(_, _, gradient)
        seen = gradient
      end,
    })
    local last, x = nn.Tanh(), T({ 1 })
    local dag = nn.DAG():connect(probe, last):setInput(probe):setOutput(last)
    dag:forward(x)
    dag:backward(x, x)
    assert.is_true(rawequal(last.gradInput, seen))
  end)

  it("nests its input, output and gradients alike, by position or by name", function()
    local a, b, c, sum = nn.MulConstant(2), nn.MulConstant(3), nn.Identity(), nn.CAddTable()
    local dag = nn.DAG():connect(a, sum):connect(b, sum)
    dag:setInput({ { a, b }, extra = c }):setOutput({ total = sum, parts = { c, { a } } })
    local input = { { T({ 1 }), T({ 10 }) }, extra = T({ 7 }) }
    assert.same({ total = { 32 }, parts = { { 7 }, { { 2 } } } }, plain(dag:forward(input)))
    local gradient = { total = T({ 1 }), parts = { T({ 5 }), { T({ 100 }) } } }
    assert.same({ { { 202 }, { 3 } }, extra = { 5 } }, plain(dag:backward(input, gradient)))
  end)

  it("sums gradients that are tables, whose layout may change between steps", function()
    local first, a, b = nn.Identity(), nn.Identity(), nn.Identity()
    local dag = nn.DAG():connect(first, a):connect(first, b):setInput(first):setOutput({ a, b })
    local function doubled(x)
      dag:forward(x)
      return plain(dag:backward(x, { x, x }))
    end
    assert.same({ { 2 }, { { 4 }, { 6 } } }, doubled({ T({ 1 }), { T({ 2 }), T({ 3 }) } }))
    assert.same({ { { 8, 10 } } }, doubled({ { T({ 4, 5 }) } }))
    assert.same({ 12 }, doubled(T({ 6 })))
  end)

  it("gives zeros to an input that reaches no output", function()
    local used, unused, x = nn.Identity(), nn.Tanh(), T({ 1, 2 })
    local dag = nn.DAG():setInput({ used, unused }):setOutput(used)
    dag:forward({ x, x })
    assert.same({ { 1, 2 }, { 0, 0 } }, plain(dag:backward({ x, x }, x)))
  end)

  it("trains a first module whose gradInput is nil", function()
    local dag, x = residual(), T({ 1, 2 })
    dag:get(1).gradInput = nil
    dag:zeroGradParameters()
    dag:forward(x)
    assert.is_nil(dag:backward(x, x))
    assert.is_true(dag:get(1).gradWeight:norm() > 0)
  end)

  it("uses the input that backward is given", function()
    local linear, buffer = nn.Linear(1, 1), T({ 3 })
    local dag = nn.DAG():setInput({ linear }):setOutput(linear)
    dag:zeroGradParameters()
    dag:forward({ buffer })
    buffer:zero()
    dag:backward({ T({ 3 }) }, T({ 2 }))
    assert.same({ { 6 } }, plain(linear.gradWeight))
  end)

  it("takes its own output as its next input", function()
    local a, b = nn.MulConstant(2), nn.MulConstant(3)
    local dag = nn.DAG():setInput({ a, b }):setOutput({ b, a })
    assert.same({ { 6 }, { 60 } }, plain(dag:forward(dag:forward({ T({ 1 }), T({ 10 }) }))))
  end)

  it("allocates nothing once warm", function()
    local dag, x = nn.DAG(), torch.randn(3, 2)
    local first, second, third = residual(), residual(), nn.Identity()
    dag
      :connect(first, second)
      :connect(first, third)
      :setInput({ first })
      :setOutput({ second, third })
    local input, gradient = { x }, { x:clone(), x:clone() }
    local count, bytes = graphs.allocated_by(function()
      dag:forward(input)
      dag:backward(input, gradient)
    end)
    assert.same({ 0, 0 }, { count, bytes })
  end)

  it("runs backward in a copy that was made after forward", function()
    local dag, x = polynomial(), T({ 1, 2 })
    dag:forward(x)
    assert.same({ 14, 52 }, plain(dag:clone():backward(x, x)))
    assert.same({ 14, 52 }, plain(dag:float():backward(x:float(), x:float())))
  end)

  it("can be extended after cloning, and after replacing a module", function()
    local dag, last = polynomial():clone(), nn.MulConstant(-1)
    dag:replace(function(module)
      return torch.type(module) == "nn.CAddTable" and nn.CSubTable() or module
    end)
    dag:connect(dag:get(4), last):setOutput(last)
    assert.same({ -(6 - 2) }, plain(dag:forward(T({ 1 }))))
  end)

  it("holds no values after clearState", function()
    local dag, x = residual(), torch.randn(1000, 2)
    dag:forward(x)
    dag:backward(x, x)
    assert.is_true(#torch.serialize(dag:clearState()) < 8000)
    assert.error_matches(function()
      dag:backward(x, x)
    end, "needs a forward")
  end)

  it("is collected", function()
    local watched = setmetatable({ polynomial() }, { __mode = "v" })
    watched[1]:forward(T({ 1 }))
    collectgarbage()
    assert.is_nil(watched[1])
  end)

  it("runs 10,000 branches", function()
    local dag, first, sum, x = nn.DAG(), nn.Identity(), nn.CAddTable(), T({ 1 })
    for _ = 1, 10000 do
      dag:connect(first, nn.Identity(), sum)
    end
    assert.same({ 10000 }, plain(dag:setInput(first):setOutput(sum):forward(x)))
    assert.same({ 10000 }, plain(dag:backward(x, x)))
  end)

  it("prints its modules and edges", function()
    local a, sum = nn.Tanh(), nn.CAddTable()
    local dag = nn.DAG():connect(a, sum):connect(a, sum):setLabel(sum, "twice"):setInput(a)
    local lines = {
      "nn.DAG {",
      "  input: (1)",
      "  (1): nn.Tanh",
      '  {(1), (1)} -> (2) "twice": nn.CAddTable',
      "  output: not set",
      "}",
    }
    assert.equal(table.concat(lines, "\n"), tostring(dag))
  end)

  describe("refuses", function()
    local function refuses(pattern, object, method, ...)
      local ok, message = pcall(object[method], object, ...)
      assert.is_false(ok)
      assert.matches(pattern, message)
    end

    it("what is not a module, and changes nothing", function()
      local dag = nn.DAG()
      refuses("argument 2 of connect must be a module", dag, "connect", nn.Tanh(), nil, nn.Abs())
      refuses("input%[2%] must be a module", dag, "setInput", { nn.Tanh(), nil, nn.Abs() })
      refuses("is the DAG itself", dag, "setOutput", dag)
      assert.equal(0, dag:size())
    end)

    it("a graph without an input, or whose input has a predecessor", function()
      local a, b = nn.Tanh(), nn.Abs()
      local dag = nn.DAG():connect(a, b):setOutput(b)
      refuses("setInput", dag, "forward", T({ 1 }))
      refuses("nn.Abs%) is an input, but follows", dag:setInput({ a, b }), "forward", T({ 1 }))
    end)

    it("an input or gradOutput of another nesting", function()
      local a, b, x = nn.Tanh(), nn.Abs(), T({ 1, 2 })
      local dag = nn.DAG():setInput({ a, { b } }):setOutput({ a, last = b })
      refuses("the input must be a table of 2 items, but is {2}", dag, "forward", { x })
      refuses("item 2 of the input must be a table of 1 item, but is 2", dag, "forward", { x, x })
      dag:forward({ x, { x } })
      refuses("the gradient of the output lacks item last", dag, "backward", { x, { x } }, { x })
    end)

    it("gradients of different sizes for one module", function()
      local a, x = nn.Identity(), T({ 1, 2 })
      local dag = nn.DAG():setInput(a):setOutput({ a, a })
      dag:forward(x)
      refuses("sum of 2 and 1, but their sizes differ", dag, "backward", x, { x, T({ 1 }) })
    end)

    it("a module's error with its index, label, type and input, and then works", function()
      local dag = residual()
      dag:setLabel(dag:get(1), "stem")
      refuses('module 1 "stem" %(nn.Linear%), given input 4x3', dag, "forward", torch.ones(4, 3))
      refuses("needs a forward", dag, "backward", torch.ones(4, 3), torch.ones(4, 2))
      assert.equal(2, dag:forward(torch.ones(2)):size(1))
    end)

    it("to read a table in which a Lua module has overwritten a tensor", function()
      local pair, sum = nn.ConcatTable():add(nn.Tanh()):add(nn.Abs()), nn.CAddTable()
      local vandal = module_with({
        updateOutput = function(_, input)
          return input[2]:zero()
        end,
      })
      local dag = nn.DAG():connect(pair, vandal):connect(pair, sum)
      dag:setInput(pair):setOutput({ vandal, sum })
      refuses("ConcatTable%) was overwritten", dag, "forward", T({ 1 }))
    end)

    it("to read a value that a Lua module has overwritten", function()
      local first, sum = nn.MulConstant(1), nn.CAddTable()
      local vandal = module_with({
        updateOutput = function(_, input)
          return input:zero()
        end,
      })
      local dag = nn.DAG():connect(first, vandal, sum):connect(first, sum)
      refuses(
        "MulConstant%) was overwritten",
        dag:setInput(first):setOutput(sum),
        "forward",
        T({ 1 })
      )
    end)
  end)

  it("lets a module read a shared value through its address", function()
    local first, sum = nn.MulConstant(1), nn.CAddTable()
    local reader = module_with({
      updateOutput = function(_, input)
        return T({ input:data()[0] })
      end,
    })
    local dag = nn.DAG():connect(first, reader, sum):connect(first, nn.ReLU(true), sum)
    dag:connect(first, sum):setInput(first):setOutput(sum)
    assert.same({ -2 }, plain(dag:forward(T({ -1 }))))
  end)
end)
