local chart = require("optim.chart")

local function plot(values, log)
  return chart.svg({ series = { { name = "y", y = values } }, log = log })
end

local function labels_up(picture)
  local labels = {}
  for label in picture:gmatch('text%-anchor="end">(.-)<') do
    table.insert(labels, label)
  end
  return labels
end

describe("optim.chart", function()
  it("puts ticks at round values", function()
    assert.same({ "0.2", "0.4", "0.6", "0.8" }, labels_up(plot({ 0.1, 0.9 })))
    assert.same({ "0.001", "0.01", "0.1", "1", "10" }, labels_up(plot({ 0.001, 10 }, true)))
  end)

  it("keeps users' text as text, and as valid UTF-8", function()
    local picture = chart.svg({ title = "</text>&\0", series = { { name = "é\255", y = { 1 } } } })
    assert.matches(">&lt;/text&gt;&amp; <", picture, nil, true)
    assert.matches(">é\239\191\189<", picture, nil, true)
  end)

  it("breaks a line at what it cannot draw", function()
    local _, lines = plot({ 1, 2, 0 / 0, 3, 4, 0, 5, 6, "none", 7, 8 }, true):gsub("%dL%d", "")
    assert.equal(4, lines)
  end)

  it("draws flat, empty and extreme series with finite numbers", function()
    for _, values in ipairs({ {}, { 0, 0 }, { 5 }, { -1e308, 1.7e308 }, { 1e-320, math.huge } }) do
      for _, log in ipairs({ false, true }) do
        local picture = plot(values, log)
        assert.is_nil(picture:match("nan") or picture:match("inf"))
        assert.is_true(#labels_up(picture) > 0)
      end
    end
  end)

  it("keeps a long series small, and its spike", function()
    local values = {}
    for i = 1, 100000 do
      values[i] = i == 54321 and 100 or i % 2
    end
    local picture = plot(values)
    assert.is_true(#picture < 30000)
    assert.matches("L%d+%.%d 94%.4", picture)
  end)
end)
