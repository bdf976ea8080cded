local paths = require("paths")
local shell = require("spec.support.shell")
local utils = require("pl.utils")

local script = utils.quote_arg(paths.concat("examples", "char_model.lua"))
local SMALL = " --size 16 --layers 1 --context 8 --batch 8 --steps 120 --rate 0.03 "

local function run(words, text)
  return shell.run(script .. SMALL .. words .. " text.txt", { ["text.txt"] = text })
end

describe("the character model", function()
  for _, model in ipairs({ "lstm", "transformer" }) do
    it("learns a text that needs memory, as " .. model, function()
      local words = "--temperature 0.01 --prompt aé --sample 23 --model " .. model
      local output, status = run(words, ("aébé."):rep(100))
      assert.equal(0, status, output)
      assert.equal(("aébé."):rep(5), output:match("([^\n]*)\n$"))
    end)
  end

  it("says when the text is too short, or lacks a character of the prompt", function()
    assert.matches("has 3 characters, and %-%-context needs 18", (run("", "abc")))
    assert.matches("has 0 characters", (run("", "")))
    assert.matches('the prompt has "z"', (run("--prompt az", ("abc"):rep(20))))
  end)
end)
