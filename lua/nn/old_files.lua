---Modules as earlier versions of Torch7 saved them, which must compute what its last version makes
---of them. This applies to exactly these classes: their namesakes in cudnn had other fields.
local torch = require("torch")
local upgrades = require("torch.file.compat").upgrades

---Settings that are on by default here, and off in a file that lacks them.
local OFF_IF_MISSING = {
  CosineEmbeddingCriterion = "sizeAverage",
  Dropout = "train",
  MarginRankingCriterion = "sizeAverage",
  SpatialAveragePooling = "divide",
  SpatialDropout = "train",
  VolumetricDropout = "train",
}

for class, field in pairs(OFF_IF_MISSING) do
  upgrades["nn." .. class] = function(module)
    if module[field] == nil then module[field] = false end
  end
end

---One `padding` served both axes. It wins over the newer fields, but only the first time.
---@param module table
local function split_padding(module)
  local padding = module.padding
  if not padding or padding == module._appliedPadding then return end
  module.padW, module.padH, module._appliedPadding = padding, padding, padding
end

for _, class in ipairs({
  "SpatialConvolution",
  "SpatialConvolutionMM",
  "SpatialDepthWiseConvolution",
}) do
  upgrades["nn." .. class] = split_padding
end

---@param module table
---@param change fun(tensor: torch.Tensor): torch.Tensor
local function change_weight(module, change)
  for _, field in ipairs({ "weight", "gradWeight" }) do
    local tensor = module[field]
    if torch.isTensor(tensor) and tensor:dim() > 1 then module[field] = change(tensor) end
  end
end

---Before there was an `adjW`, the output planes came first in the weight.
upgrades["nn.VolumetricFullConvolution"] = function(module)
  if module.adjW then return end
  module.adjT, module.adjW, module.adjH = module.adjT or 0, 0, module.adjH or 0
  change_weight(module, function(tensor)
    return tensor:transpose(1, 2):contiguous()
  end)
end

---SpatialLPPooling gave it a whole window for each plane. Only the first elements count.
upgrades["nn.SpatialSubSampling"] = function(module)
  change_weight(module, function(tensor)
    return tensor:contiguous():view(-1):narrow(1, 1, tensor:size(1))
  end)
end

---It wrapped a BCECriterion, which held the settings.
upgrades["nn.MultiLabelSoftMarginCriterion"] = function(criterion)
  local wrapped = criterion.nll
  if type(wrapped) ~= "table" then return end
  criterion.weights, criterion.sizeAverage = wrapped.weights, wrapped.sizeAverage
  criterion.nll, criterion.lsm = nil, nil
end
