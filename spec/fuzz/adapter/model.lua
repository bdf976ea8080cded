-- Makes the model that the fuzzer's adapters are for.
local nn = require("nn")

return function()
  local up, down = nn.Linear(2, 3):setName("up"), nn.Linear(3, 2):setName("down")
  local body = nn.Sequential(up, nn.BatchNormalization(3):setName("norm"), down)
  return nn.Sequential(body:setName("body"), nn.Linear(2, 2):setName("head"))
end
