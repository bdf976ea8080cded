-- Calls everything public with arguments drawn from a pool of awkward values. A call may succeed or
-- raise an error, but must not crash, hang or harm later calls.
local nn = require("nn")
local torch = require("torch")

local ROUNDS = tonumber(os.getenv("REKINDLE_ROUNDS")) or 40

local makers = {}
for _, code in ipairs({
  "nil",
  "true",
  "false",
  "''",
  "{}",
  "math.abs",
  "-1",
  "0",
  "1",
  "1",
  "2",
  "2",
  "3",
  "0.5",
  "0 / 0",
  "1 / 0",
  "-2 ^ 53",
  "2 ^ 53",
  "{ 2, 3 }",
  "{ {} }",
  "torch.LongStorage({ 2, 3 })",
  "torch.LongStorage()",
  "torch.Storage(6):fill(1)",
  "torch.Tensor()",
  "torch.ones(1)",
  "torch.ones(3)",
  "torch.ones(2, 3)",
  "torch.eye(3)",
  "torch.ones(3, 2):t()",
  "torch.ones(1, 1):expand(3, 3)",
  "torch.ones(2, 3, 3)",
  "torch.ones(2, 2, 3, 3)",
  "torch.ones(1, 2, 2, 3, 3)",
  "torch.ones(2, 3):fill(0 / 0)",
  "torch.ones(2, 3):float()",
  "torch.ones(2, 3):half()",
  "torch.zeros(2, 3):byte()",
  "torch.LongTensor({ 1, 2 })",
  "torch.LongTensor({ 0, 99, -2 ^ 63 })",
  "{ torch.ones(2, 3), torch.ones(2, 3) }",
  "{ torch.ones(2), torch.ones(3, 1):float() }",
  "(function(x) x:storage():resize(1) return x end)(torch.ones(2, 3))",
  "nn.Identity()",
  "nn.Linear(3, 2)",
  "nn.MSECriterion()",
}) do
  makers[#makers + 1] = assert(loadstring("local torch, nn = ... return " .. code))
end

local function draw(count)
  if count == 0 then return end
  return makers[math.random(#makers)](torch, nn), draw(count - 1)
end

local function any_tensor()
  local value = draw(1)
  return torch.isTensor(value) and value or any_tensor()
end

local function sorted_names(owner, wanted)
  local names = {}
  for name, value in pairs(owner) do
    if type(name) == "string" and wanted(name, value) then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

-- Tries `call` many times, and returns how many of them raised an error.
local function refusals(name, call)
  local count = 0
  math.randomseed(#name + name:byte(-1) * ROUNDS)
  for _ = 1, ROUNDS do
    local ok, message = pcall(call)
    assert.is_true(ok or type(message) == "string", name)
    count = count + (ok and 0 or 1)
  end
  return count
end

-- These change the state of the process, or reach outside it.
local UNSAFE = "^set ^save ^include$ ^class$ ^newmetatable$ ^retain$ ^__gc$"

local function is_safe_function(name, value)
  for pattern in UNSAFE:gmatch("%S+") do
    if name:find(pattern) and name ~= "set" then return false end
  end
  return type(value) == "function"
end

describe("with arguments of the wrong type, shape or number,", function()
  after_each(function()
    collectgarbage()
    assert.equal(27, (torch.ones(3, 3) * torch.ones(3, 3)):sum())
  end)

  it("no function of torch crashes", function()
    local refused = 0
    for _, name in ipairs(sorted_names(torch, is_safe_function)) do
      refused = refused
        + refusals(name, function()
          torch[name](draw(math.random(0, 4)))
        end)
    end
    assert.is_true(refused > 0)
  end)

  it("no method of a tensor crashes", function()
    local methods, refused = getmetatable(torch.getmetatable("torch.DoubleTensor")), 0
    for _, name in ipairs(sorted_names(methods, is_safe_function)) do
      refused = refused
        + refusals(name, function()
          methods[name](any_tensor(), draw(math.random(0, 4)))
        end)
    end
    assert.is_true(refused > 0)
  end)

  it("no module or criterion crashes", function()
    local refused = 0
    local function is_quiet_class(name, value)
      local prints = name == "PrintSize" or name == "Profile" or name == "Probe" or name == "NaN"
      return type(value) == "table" and value.__typename and value.updateOutput and not prints
    end
    for _, name in ipairs(sorted_names(nn, is_quiet_class)) do
      refused = refused
        + refusals(name, function()
          local sizes = {}
          for i = 1, math.random(0, 6) do
            sizes[i] = math.random(8) > 1 and math.random(3) or draw(1)
          end
          local module = nn[name](unpack(sizes))
          for _ = 1, 8 do
            local input, other = draw(2)
            local ok, output = pcall(module.forward, module, input, other)
            pcall(module.backward, module, input, ok and math.random(2) == 1 and output or other)
          end
          module:forward(draw(1))
        end)
    end
    assert.is_true(refused > 0)
  end)
end)
