---Says what a photograph shows, with a pretrained ResNet.
local image = require("image")
local nn = require("nn")
local paths = require("paths")
local torch = require("torch")

local resnet = paths.dofile("resnet.lua")

local cmd = torch.CmdLine()
cmd:argument("photograph", "a JPEG or PNG file")
cmd:option("--model", "timm/resnet18.a1_in1k", "a name on Hugging Face, or a folder")
cmd:option("--labels", "", "a file with the name of each class on a line of its own")
cmd:option("--top", 5, "how many classes to show")
local options = cmd:parse(arg)

local picture = image.load(options.photograph, 3, "float")
local net, config = resnet.load(options.model)
local labels = config.label_names
if options.labels ~= "" then
  labels = {}
  local text = assert(require("pl.utils").readfile(options.labels)):gsub("^\239\187\191", "")
  for line in text:gmatch("%S[^\r\n]*") do
    labels[#labels + 1] = line
  end
  if #labels ~= config.num_classes then
    error(("%s has %d names for %d classes"):format(options.labels, #labels, config.num_classes), 0)
  end
end

for _, transform in ipairs(resnet.transforms(config)) do
  picture = transform(picture)
end
local logits = net:forward(nn.utils.addSingletonDimension(picture))[1]
local chances, classes = nn.SoftMax():float():forward(logits):sort(true)
for rank = 1, math.min(options.top, config.num_classes) do
  -- Published lists of ImageNet's classes count from 0.
  local label = labels and labels[classes[rank]] or ("class %d"):format(classes[rank] - 1)
  print(("%5.1f%%  %s"):format(100 * chances[rank], label))
end
