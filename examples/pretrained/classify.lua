---Says what a photograph shows, with a pretrained ResNet or Vision Transformer.
local pretrained = require("rekindle.pretrained")
local torch = require("torch")

local cmd = torch.CmdLine()
cmd:argument("photograph", "a JPEG or PNG file")
cmd:option("--model", "timm/resnet18.a1_in1k", "a name on Hugging Face, or a folder")
cmd:option("--labels", "", "a file with the name of each class on a line of its own")
cmd:option("--top", 5, "how many classes to show")
local options = cmd:parse(arg)

local classifier = pretrained.load(options.model)
local logits = classifier:classify(options.photograph)[1]
local labels, count = classifier.labels, logits:size(1)
if options.labels ~= "" then
  labels = {}
  local text = assert(require("pl.utils").readfile(options.labels)):gsub("^\239\187\191", "")
  for line in text:gmatch("%S[^\r\n]*") do
    labels[#labels + 1] = line
  end
  if #labels ~= count then
    error(("%s has %d names for %d classes"):format(options.labels, #labels, count), 0)
  end
end

local chances, classes = logits:softmax(1):sort(true)
for rank = 1, math.min(options.top, count) do
  -- Published lists of ImageNet's classes count from 0.
  local label = labels and labels[classes[rank]] or ("class %d"):format(classes[rank] - 1)
  print(("%5.1f%%  %s"):format(100 * chances[rank], label))
end
