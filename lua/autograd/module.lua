---Layers written as functions. A constructor takes options, appends a table of parameters to
---`params`, and returns the function with them.
local plain = require("autograd.core.box").plain
local standardize = require("autograd.rules.reductions").standardize
local torch = require("torch")
local util = require("autograd.util")

local module = {}

---@param x autograd.Value
---@return autograd.Value matrix with the last dimension of `x` as its rows' length
local function as_rows(x)
  return x:contiguous():view(-1, x:size(x:dim()))
end

---@param params table?
---@param width integer
---@param gain number
---@return table params
local function with_gain_and_bias(params, width, gain)
  params = params or {}
  table.insert(params, { gain = torch.zeros(1, width):fill(gain), bias = torch.zeros(1, width) })
  return params
end

---@param given table
---@param rows autograd.Value
---@param model autograd.Value gives the shape
---@return autograd.Value
local function rescale(given, rows, model)
  local p = given[1] or given
  return (torch.cmul(rows, p.gain) + p.bias):viewAs(model)
end

---@param options? { nOutputs: integer? }
---@param params? table
---@return fun(params: table, x: any, eps: number?): autograd.Value
---@return table params
function module.LayerNormalization(options, params)
  local function forward(given, x, eps)
    return rescale(given, standardize(as_rows(x), eps), x)
  end
  return forward, with_gain_and_bias(params, (options or {}).nOutputs or 10, 1)
end

---Normalises each feature by running statistics of the elements where the mask is 1. It updates
---them first unless `state.train` is 0.
---@param options? { nOutputs: integer?, momentum: number? }
---@param params? table
---@return fun(params: table, x: any, mask: torch.Tensor, state: table, eps?: number): any
---@return table params
---@return table state
function module.MaskedBatchNormalization(options, params)
  options = options or {}
  local width = options.nOutputs or 10
  local function forward(given, x, mask, state, eps)
    local rows = as_rows(x)
    local valid, rate = as_rows(mask):expandAs(rows), (state.momentum or 0.1) * (state.train or 1)
    local counts = valid:sum(1):cmax(1)
    local function blend(running, terms, finish)
      local batch = finish(torch.cdiv(torch.sum(torch.cmul(terms, valid), 1), counts))
      return torch.lerp(running:typeAs(valid), batch, rate)
    end
    local mean = blend(state.running_mean, rows, torch.clone)
    local centered = rows - mean
    local std = blend(state.running_std, torch.pow(centered, 2), function(variance)
      return torch.sqrt(variance + (eps or 1e-5))
    end)
    state.running_mean, state.running_std = plain(mean), plain(std)
    return rescale(given, torch.cmul(torch.cdiv(centered, std), valid), x)
  end
  local state = { momentum = options.momentum or 0.1, train = 1 }
  state.running_mean, state.running_std = torch.zeros(1, width), torch.ones(1, width)
  return forward, with_gain_and_bias(params, width, 0.1), state
end

---Its function takes a subject of [batch x] features x choices and a hidden value. It returns the
---expected features under a softmax over the choices, and then that softmax.
---@param options? table
---@param params? table
---@return fun(params: table, subject: any, h: any): autograd.Value, autograd.Value
---@return table params
function module.SoftAttention(options, params)
  options, params = options or {}, params or {}
  local features, choices = options.subjectFeatures or 15, options.subjectChoices or 20
  local own = {
    W_att_subject = torch.zeros(1, 1, features),
    W_att_h = torch.zeros(options.hiddenFeatures or 10, choices),
    [options.layerNormalization and "focus_ln_bias" or "b_att"] = torch.zeros(1, choices),
    focus_ln_gain = options.layerNormalization and torch.ones(1, choices) or nil,
  }
  table.insert(params, own)

  local function forward(given, subject, h)
    local p, batch = given[1] or given, subject:contiguous():view(-1, features, choices)
    local scores = torch.cmul(batch, p.W_att_subject:view(1, features, 1)):sum(2):view(-1, choices)
    scores = scores + as_rows(h) * p.W_att_h
    if p.focus_ln_gain then scores = torch.cmul(standardize(scores), p.focus_ln_gain) end
    local focus = util.softMax(scores + (p.b_att or p.focus_ln_bias), 2)
    local attention = torch.bmm(batch, focus:view(-1, choices, 1))
    if subject:dim() == 2 then return attention:view(-1), focus:view(-1) end
    return attention:view(-1, features), focus
  end
  return forward, params
end

return module
