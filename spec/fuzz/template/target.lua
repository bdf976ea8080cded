-- What must hold for any chat template: it soon gives a text, or a message of the renderer's own.
local jinja = require("rekindle.pretrained.jinja")
local variables = require("spec.rekindle.pretrained.templates").variables

return function(source)
  local ok, text = pcall(function()
    return jinja.compile(source)(variables)
  end)
  assert(type(text) == "string")
  assert(ok or not (text:find("attempt to") or text:find("bad argument")), text)
end
