local paths = require("paths")
local quote = require("pl.utils").quote_arg
local shell = require("spec.support.shell")

local function run(script)
  local output, status = shell.run(quote(paths.concat("examples", script)))
  assert.equal(0, status, output)
  return output
end

describe("examples/autograd_classifier.lua", function()
  it("separates the spirals", function()
    local accuracy = run("autograd_classifier.lua"):match("([%d.]+)%%\n$")
    assert.is_true(tonumber(accuracy) > 95, accuracy)
  end)
end)

describe("examples/gradient_penalty.lua", function()
  it("finds the distance between the clouds, with a slope near 1", function()
    local gap, slope = run("gradient_penalty.lua"):match("gap (%S+)  gradient norm (%S+)\n$")
    assert.near(3, tonumber(gap), 0.4)
    assert.near(1, tonumber(slope), 0.1)
  end)
end)
