---GPT-2 as a DAG, and the way from Hugging Face's tensors to its own.
local hub = require("rekindle.pretrained.hub")
local nn = require("nn")
local safetensors = require("safetensors")
local torch = require("torch")

local gpt2 = {}

---The settings of which this network has only one value.
local FIXED = {
  activation_function = "gelu_new",
  scale_attn_weights = true,
  scale_attn_by_inverse_layer_idx = false,
}

---Adds `source + layers(source)`.
---@param net nn.DAG
---@param source nn.Module
---@param ... nn.Module the layers
---@return nn.Module sum
local function add_residual(net, source, ...)
  local sum = nn.CAddTable()
  net:connect(source, ...):connect(select(-1, ...), sum):connect(source, sum)
  return sum
end

---Takes `{tokens, positions}`, two vectors that count from 1, and gives the logits of the token
---that follows the last.
---@param config table as in config.json
---@return nn.DAG
function gpt2.build(config)
  if config.model_type ~= "gpt2" then
    error(("expected a model of the type gpt2, got %s"):format(config.model_type), 0)
  end
  for key, value in pairs(FIXED) do
    if config[key] ~= nil and config[key] ~= value then
      error(("expected %s as %s, got %s"):format(value, key, config[key]), 0)
    end
  end
  local net, size, eps = nn.DAG(), config.n_embd, config.layer_norm_epsilon
  local inner = tonumber(config.n_inner) or (4 * size)
  local tokens = nn.LookupTable(config.vocab_size, size):setName("wte")
  local positions = nn.LookupTable(config.n_positions, size):setName("wpe")
  local last = nn.CAddTable()
  net:connect(tokens, last):connect(positions, last)
  for layer = 1, config.n_layer do
    local name = ("h.%d."):format(layer - 1)
    last = add_residual(
      net,
      last,
      nn.LayerNorm(size, eps):setName(name .. "ln_1"),
      nn.MultiHeadAttention(size, config.n_head, { causal = true }):setName(name .. "attn")
    )
    last = add_residual(
      net,
      last,
      nn.LayerNorm(size, eps):setName(name .. "ln_2"),
      nn.Linear(size, inner):setName(name .. "mlp.c_fc"),
      nn.GELU("tanh"),
      nn.Linear(inner, size):setName(name .. "mlp.c_proj")
    )
  end
  local head = nn.Linear(size, 1, false):setName("lm_head"):share(tokens, "weight", "gradWeight")
  net:connect(last, nn.Select(1, -1), nn.LayerNorm(size, eps):setName("ln_f"), head)
  return net:setInput({ tokens, positions }):setOutput(head):float()
end

---The file holds each matrix as inputs x outputs, the projections of attention in two parts, and
---the causal mask as if it were a bias.
---@param saved nn.StateDict
---@return nn.StateDict
local function convert(saved)
  local tensors, joined = {}, {}
  for name, tensor in pairs(saved) do
    if not name:find("%.attn%.bias$") and not name:find("%.attn%.masked_bias$") then
      local is_turned = name:find("%.c_%a+%.weight$") and tensor:dim() == 2
      tensors[name:gsub("^transformer%.", "")] = is_turned and tensor:t() or tensor
    end
  end
  for name, tensor in pairs(tensors) do
    local projection = name:gsub("%.attn%.c_attn%.", ".attn.c_proj.")
    if projection ~= name and tensors[projection] then
      joined[name:gsub("%.c_attn", "")] = torch.cat(tensor, tensors[projection], 1)
      tensors[name], tensors[projection] = nil, nil
    end
  end
  for name, tensor in pairs(joined) do
    tensors[name] = tensor
  end
  return tensors
end

---A pretrained network, ready to evaluate and without room for gradients. It keeps its keys and
---values until `forget()`.
---@param model string a folder or a name
---@return nn.DAG net
---@return table config
function gpt2.load(model)
  local files = hub.open(model)
  local config = files:json("config.json")
  local net = gpt2.build(config)
  for _, gradient in ipairs(select(2, net:parameters())) do
    gradient:set()
  end
  net:loadStateDict(convert((safetensors.load(files:path("model.safetensors")))))
  net:evaluate()
  return net:remember(), config
end

---Shows the network more tokens.
---@param net nn.DAG
---@param ids integer[] as the tokenizer gives them
---@param seen integer how many it has been shown since `forget()`
---@return torch.Tensor logits of the next token, at its id
function gpt2.feed(net, ids, seen)
  local positions = torch.LongTensor():range(seen + 1, seen + #ids)
  return net:forward({ torch.LongTensor(ids), positions })
end

return gpt2
