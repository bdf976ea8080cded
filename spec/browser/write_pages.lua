-- Writes pages into the folder that it is given, each with use_page.js at its end.
package.path = "./?.lua;" .. package.path
local architectures = require("spec.support.architectures")
local utils = require("pl.utils")

local NAME = '</script><b id="markup">"needle"</b> &amp;'

local function write(name, model, module, options)
  local path = ("%s/%s.html"):format(arg[1], name)
  module:setName(NAME)
  model:saveDot(path, options)
  local script = ("<script>const NAME = %s, SUMS = %d;\n%s</script>"):format(
    require("cjson").encode(NAME),
    #model:findModules("nn.CAddTable"),
    assert(utils.readfile("spec/browser/use_page.js"))
  )
  assert(utils.writefile(path, assert(utils.readfile(path)) .. script))
end

local hourglass, resnet = architectures.hourglass(1), architectures.resnet50(1)
local transformer = architectures.transformer(12, 10)
write("hourglass", hourglass, hourglass:get(#hourglass.modules - 50), { 1, 3, 256, 256 })
write("resnet", resnet, resnet:findModules("nn.ReLU")[20], { clusters = 1, direction = "LR" })
write("transformer", transformer, transformer:findModules("nn.GELU")[12], { direction = "BT" })
