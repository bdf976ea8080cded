---DistilBERT: BERT without token types or a pooler, and with other names.
local Builder = require("rekindle.pretrained.builder")
local config = require("rekindle.pretrained.config")
local nn = require("nn")

local EPS = 1e-12

local distilbert = { name = "DistilBert", prefix = "distilbert", heads = {} }

-- `sinusoidal_pos_embds` only says how the stored positions were made.
distilbert.settings = {
  vocab_size = config.size(30522),
  dim = config.size(768),
  n_layers = config.count(6),
  n_heads = config.size(12),
  hidden_dim = config.size(3072),
  max_position_embeddings = config.size(512),
  activation = config.key_of(Builder.ACTIVATIONS, "gelu"),
  dropout = config.probability(0.1),
  attention_dropout = config.probability(0.1),
  qa_dropout = config.probability(0.1),
  seq_classif_dropout = config.probability(0.2),
  tie_word_embeddings = config.flag(true),
}
distilbert.optional = { "^vocab_", "^pre_classifier%.", "^classifier%.", "^qa_outputs%." }

---@param net pretrained.Builder
---@param c table
---@param x nn.Module
---@param mask nn.Module
---@return nn.Module
local function layer(net, c, x, mask)
  local size, inputs = c.dim, {}
  for i, name in ipairs({ "q_lin", "k_lin", "v_lin" }) do
    inputs[i] = net:chain(x, net:linear("attention." .. name, size, size))
  end
  inputs[4] = mask
  local y = net:attention(inputs, c.n_heads, { dropout = c.attention_dropout })
  y = net:chain(y, net:linear("attention.out_lin", size, size))
  x = net:chain(net:sum(y, x), net:named("sa_layer_norm", nn.LayerNorm(size, EPS)))
  y = net:chain(x, net:linear("ffn.lin1", size, c.hidden_dim), net:activation(c.activation))
  y = net:chain(y, net:linear("ffn.lin2", c.hidden_dim, size), net:dropout(c.dropout))
  return net:chain(net:sum(y, x), net:named("output_layer_norm", nn.LayerNorm(size, EPS)))
end

---@param net pretrained.Builder
---@param c table
---@return pretrained.Body
function distilbert.build(net, c)
  config.expect_divides(c, "n_heads", "dim")
  local scope, mask, context = net:scope("embeddings"), net:input("mask"), c.max_position_embeddings
  local words = scope:named("word_embeddings", nn.LookupTable(c.vocab_size, c.dim))
  local positions = scope:named("position_embeddings", nn.PositionTable(context, c.dim))
  local x = net:sum(net:chain(net:input("ids"), words), net:chain(mask, positions))
  x = net:chain(x, scope:named("LayerNorm", nn.LayerNorm(c.dim, EPS)), net:dropout(c.dropout))
  x = net:stack("transformer.layer", c.n_layers, { x, mask }, layer, c)
  return { hidden = x, embedding = words, context = context }
end

---@type pretrained.Head
function distilbert.heads.ForSequenceClassification(net, c, body)
  local x = net:chain(body.hidden, nn.Select(2, 1), net:linear("pre_classifier", c.dim, c.dim))
  local classifier = net:linear("classifier", c.dim, c.num_labels)
  return net:chain(x, nn.ReLU(), net:dropout(c.seq_classif_dropout), classifier)
end

---@type pretrained.Head
function distilbert.heads.ForTokenClassification(net, c, body)
  local classifier = net:linear("classifier", c.dim, c.num_labels)
  return net:chain(body.hidden, net:dropout(c.dropout), classifier)
end

---@type pretrained.Head
function distilbert.heads.ForQuestionAnswering(net, c, body)
  return net:chain(body.hidden, net:dropout(c.qa_dropout), net:linear("qa_outputs", c.dim, 2))
end

---@type pretrained.Head
function distilbert.heads.ForMaskedLM(net, c, body)
  local projector = net:linear("vocab_projector", c.dim, c.vocab_size)
  return net:chain(
    body.hidden,
    net:linear("vocab_transform", c.dim, c.dim),
    net:activation(c.activation),
    net:named("vocab_layer_norm", nn.LayerNorm(c.dim, EPS)),
    net:tied(projector, c.tie_word_embeddings and body.embedding)
  )
end

return distilbert
