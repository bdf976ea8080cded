-- What must hold for any chat template: it soon gives a text, or a message of the renderer's own.
local expect_own = require("spec.fuzz.expect_own")
local jinja = require("rekindle.pretrained.jinja")
local variables = require("spec.rekindle.pretrained.templates").variables

return function(source)
  local ok, text = pcall(function()
    return jinja.compile(source)(variables)
  end)
  assert(type(text) == "string")
  expect_own(ok, text)
end
