-- usage: th spec/fuzz/template/seeds.lua FOLDER
local files = require("spec.support.files")

for i, case in ipairs(require("spec.rekindle.pretrained.templates").templates) do
  files.write(arg[1] .. "/" .. i, case[1])
end
