---Losses, summed over all elements. Those that transform the prediction return that second.
local torch = require("torch")
local util = require("autograd.util")

local loss = {}

---@param log_probabilities autograd.Value
---@param target autograd.Value one-hot
---@return autograd.Value
function loss.logMultinomialLoss(log_probabilities, target)
  return -torch.dot(log_probabilities, target)
end

---@param probabilities autograd.Value
---@param target autograd.Value
---@param offset? number added to the probabilities
---@return autograd.Value
function loss.logBCELoss(probabilities, target, offset)
  local p = probabilities + (offset or 0)
  return -(torch.dot(torch.log(p), target) + torch.dot(torch.log(1 - p), 1 - target))
end

---@param scores autograd.Value
---@param target autograd.Value one-hot
---@return autograd.Value loss
---@return autograd.Value log_probabilities
function loss.crossEntropy(scores, target)
  local log_probabilities = util.logSoftMax(scores)
  return loss.logMultinomialLoss(log_probabilities, target), log_probabilities
end

local LEAST_PROBABILITY = 1e-6

---@param scores autograd.Value
---@param target autograd.Value
---@return autograd.Value loss
---@return autograd.Value probabilities
function loss.binaryCrossEntropy(scores, target)
  local probabilities = LEAST_PROBABILITY + (1 - 2 * LEAST_PROBABILITY) * torch.sigmoid(scores)
  return loss.logBCELoss(probabilities, target), probabilities
end
loss.binaryEntropy = loss.binaryCrossEntropy

---@param prediction autograd.Value
---@param target autograd.Value
---@return autograd.Value loss
---@return autograd.Value prediction
function loss.leastSquares(prediction, target)
  return torch.sum(torch.pow(prediction - target, 2)), prediction
end

---By how much each score with a target of 1 fails to lead each with a target of 0 by the margin.
---@param scores autograd.Value
---@param target torch.Tensor
---@param margin? number 1 by default
---@return autograd.Value loss
---@return autograd.Value scores
function loss.margin(scores, target, margin)
  local right, wrong = scores[torch.eq(target, 1)], scores[torch.eq(target, 0)]
  if right:dim() == 0 or wrong:dim() == 0 then return 0, scores end
  local lead = right:view(-1, 1):expand(right:size(1), wrong:size(1)) - wrong:view(1, -1)
  return torch.sum(-torch.cmin(lead - (margin or 1), 0)), scores
end

return loss
