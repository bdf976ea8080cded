local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local json = require("cjson")
local nn = require("nn")
local torch = require("torch")

local function network()
  local body = nn.Sequential():add(nn.Linear(4, 8, false):setName('a "b"')):add(nn.View(-1, 8))
  return nn.Sequential():add(body):add(nn.BatchNormalization(8)):add(nn.Dropout()):double()
end

local function input()
  return torch.DoubleTensor(5, 4):normal()
end

local function check_times(profile)
  local whole, body, layer = profile.rows[1], profile.rows[2], profile.rows[3]
  for _, field in ipairs({ "forwardTime", "backwardTime" }) do
    assert.is_true(whole[field] >= body[field] and body[field] >= layer[field] and layer[field] > 0)
  end
end

describe("nn.profile", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  it("gives each module's time, operations and memory in both directions", function()
    local model = network()
    local profile = nn.profile(model, input())
    local row = profile:of('1.a "b"')
    check_times(profile)
    assert.equal(model:get(1):get(1), row.module)
    assert.near(2 * 5 * 4 * 8, row.forwardOperations, 1e-9)
    assert.near(2 * row.forwardOperations, row.backwardOperations, 1e-9)
    assert.same(
      { 5 * 8 * 8, 5 * 4 * 8, 2 * 32 * 8 },
      { row.forwardMemory, row.backwardMemory, row.parameterMemory }
    )
    assert.equal(row.memory, profile:of("1").memory) -- The view holds none.
    assert.matches('\n  1.a "b" nn.Linear +[%d.]+ ms +320 +320 B', tostring(profile))
  end)

  it("leaves the model and the generator as they were", function()
    local model, x = network(), input()
    local before, state = torch.serialize(model), torch.getRNGState()
    nn.profile(
      model,
      x,
      { criterion = nn.MSECriterion():double(), target = torch.DoubleTensor(5, 8):zero() }
    )
    assert.equal(before, torch.serialize(model))
    assert.is_true(state:equal(torch.getRNGState()))
  end)

  it("watches a real step, with its gradients' norms and a module's places", function()
    local layer, x = nn.Mul(), torch.ones(1)
    local model = nn.Sequential():add(layer):add(nn.MulConstant(0)):add(layer)
    layer.weight:fill(2)
    local profile = nn.profile(model, function()
      model:forward(x)
      model:backward(x, torch.Tensor({ 3 }))
    end)
    assert.same({ 0, 6, 3 }, {
      profile.rows[2].gradOutputNorm,
      profile.rows[3].gradOutputNorm,
      profile.rows[4].gradOutputNorm,
    })
    assert.near(profile.rows[2].time + profile.rows[4].time, profile:of(layer).time, 1e-12)
    assert.equal(layer.gradWeight:norm(), profile:of(layer).gradNorm)
    assert.is_nil(profile:of("2").gradNorm)
    assert.is_nil(rawget(layer, "updateOutput"))
  end)

  it("times a compiled model whole", function()
    local model, x = network(), input()
    local profile = nn.profile(nn.compile(model), x, { backward = false })
    assert.equal(1, #profile.rows)
    assert.equal(0, profile.rows[1].backwardTime)
    assert.near(nn.profile(model, x).rows[1].forwardOperations, profile.rows[1].operations, 1e-6)
  end)

  it("writes a trace of complete events that nest", function()
    nn.profile(network(), input(), { runs = 2 }):saveTrace(folder .. "/trace.json")
    local events, ends = json.decode(files.read(folder .. "/trace.json")).traceEvents, {}
    assert.equal(2 * 2 * 6, #events)
    assert.same(
      { '1.a "b" nn.Linear', "forward", "X" },
      { events[3].name, events[3].cat, events[3].ph }
    )
    for _, event in ipairs(events) do
      while ends[1] and ends[#ends] <= event.ts do
        table.remove(ends)
      end
      assert.is_true(event.ts + event.dur <= (ends[#ends] or math.huge))
      table.insert(ends, event.ts + event.dur)
    end
  end)

  it("refuses bad arguments", function()
    files.refuses("the model must be a module", nn.profile, {}, input())
    files.refuses("the input must be", nn.profile, network())
    files.refuses("a target needs a criterion", nn.profile, network(), input(), { target = 1 })
    files.refuses("there is no option 'run'", nn.profile, network(), input(), { run = 1 })
  end)
end)

gpu.describe("nn.profile", function()
  it("times a GPU with events", function()
    local driver, count = require("cutorch.driver")("spec"), 0
    local record_event = driver.record_event
    driver.record_event = function(...)
      count = count + 1
      return record_event(...)
    end
    finally(function()
      driver.record_event = record_event
    end)
    local profile = nn.profile(network():cuda(), input():cuda(), { runs = 1 })
    check_times(profile)
    assert.is_true(count >= 2 * 2 * #profile.rows)
    assert.is_true(profile.rows[3].gradNorm > 0)
  end)
end)
