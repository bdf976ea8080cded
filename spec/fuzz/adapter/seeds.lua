-- usage: th spec/fuzz/adapter/seeds.lua FOLDER
-- Writes adapters: the line of adapter_config.json, and then adapter_model.safetensors.
local files = require("spec.support.files")
local lora = require("rekindle.lora")
local new_model = require("spec.fuzz.adapter.model")

local RARER = '{"peft_type":"LORA","use_rslora":true,"init_lora_weights":"gaussian",'
  .. '"use_dora":false,"lora_dropout":null,"alpha_pattern":{"^body\\\\.up":3,"down":0.5}}\n'

local folder = files.new_folder()
for i, given in ipairs({
  { rank = 1 },
  { rank = 2, targets = "up", train = { "head", "bias" } },
}) do
  lora.save(lora.add(new_model(), given), folder)
  local tensors = files.read(folder .. "/adapter_model.safetensors")
  files.write(arg[1] .. "/" .. i, files.read(folder .. "/adapter_config.json") .. tensors)
  files.write(arg[1] .. "/rarer-" .. i, RARER .. tensors)
end
files.remove_folder(folder)
