-- usage: th spec/fuzz/checkpoint/seeds.lua FOLDER
-- For each JSON file of the tiny checkpoints, writes a line with both names, and then its text.
local checkpoints = require("spec.support.checkpoints")
local files = require("spec.support.files")

for name, case in pairs(checkpoints.cases) do
  for file, text in pairs(case.files) do
    if type(text) == "string" then
      local target = name == "timm" and "resnet" or name -- whose weights are small
      files.write(
        ("%s/%s-%s"):format(arg[1], name, file:gsub("/", "-")),
        ("%s %s\n%s"):format(target, file, text)
      )
    end
  end
end
