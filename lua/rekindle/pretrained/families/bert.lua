---BERT. Its embeddings and layers also serve RoBERTa.
local Builder = require("rekindle.pretrained.builder")
local config = require("rekindle.pretrained.config")
local nn = require("nn")

---@class pretrained.Bert: pretrained.Family
local bert = { name = "Bert", prefix = "bert", heads = {} }

bert.settings = {
  vocab_size = config.size(30522),
  hidden_size = config.size(768),
  num_hidden_layers = config.count(12),
  num_attention_heads = config.size(12),
  intermediate_size = config.size(3072),
  max_position_embeddings = config.size(512),
  type_vocab_size = config.size(2),
  hidden_act = config.key_of(Builder.ACTIVATIONS, "gelu"),
  layer_norm_eps = config.positive(1e-12),
  hidden_dropout_prob = config.probability(0.1),
  attention_probs_dropout_prob = config.probability(0.1),
  classifier_dropout = config.probability(),
  tie_word_embeddings = config.flag(true),
  position_embedding_type = config.one_of("absolute"),
  is_decoder = config.absent,
}
bert.renamed = { ["^cls%.predictions%.decoder%.bias$"] = "cls.predictions.bias" }
bert.optional = { "^pooler%.", "^cls%.", "^classifier%.", "^qa_outputs%." }

---@param net pretrained.Builder
---@param c table
---@param name string
---@return nn.Module
function bert.norm(net, c, name)
  return net:named(name, nn.LayerNorm(c.hidden_size, c.layer_norm_eps))
end

---Projects `x`, adds the residual and normalises.
---@param net pretrained.Builder
---@param c table
---@param x nn.Module
---@param width integer of `x`
---@param residual nn.Module
---@return nn.Module
local function output(net, c, x, width, residual)
  x = net:chain(x, net:linear("dense", width, c.hidden_size), net:dropout(c.hidden_dropout_prob))
  return net:chain(net:sum(x, residual), bert.norm(net, c, "LayerNorm"))
end

---@param net pretrained.Builder
---@param c table
---@param x nn.Module
---@param mask nn.Module
---@return nn.Module
local function layer(net, c, x, mask)
  local size, inner, inputs = c.hidden_size, c.intermediate_size, {}
  for i, name in ipairs({ "query", "key", "value" }) do
    inputs[i] = net:chain(x, net:linear("attention.self." .. name, size, size))
  end
  inputs[4] = mask
  local settings = { dropout = c.attention_probs_dropout_prob }
  local attended = net:attention(inputs, c.num_attention_heads, settings)
  x = output(net:scope("attention.output"), c, attended, size, x)
  local wide = net:linear("intermediate.dense", size, inner)
  return output(net:scope("output"), c, net:chain(x, wide, net:activation(c.hidden_act)), inner, x)
end

---@param net pretrained.Builder
---@param c table
---@param padding_id? integer for RoBERTa, whose positions follow it, and skip it
---@return pretrained.Body
function bert.build(net, c, padding_id)
  config.expect_divides(c, "num_attention_heads", "hidden_size")
  local size, ids, mask = c.hidden_size, net:input("ids"), net:input("mask")
  local scope = net:scope("embeddings")
  local words = scope:named("word_embeddings", nn.LookupTable(c.vocab_size, size))
  local types = scope:named("token_type_embeddings", nn.LookupTable(c.type_vocab_size, size))
  local positions = nn.PositionTable(c.max_position_embeddings, size, padding_id)
  local x = net:sum(
    net:chain(ids, words),
    net:chain(net:input("typeIds"), types),
    net:chain(padding_id and ids or mask, scope:named("position_embeddings", positions))
  )
  x = net:chain(x, bert.norm(scope, c, "LayerNorm"), net:dropout(c.hidden_dropout_prob))
  x = net:stack("encoder.layer", c.num_hidden_layers, { x, mask }, layer, c)
  return { hidden = x, embedding = words, context = c.max_position_embeddings - (padding_id or 0) }
end

---@param net pretrained.Builder
---@param c table
---@return nn.Module|false
function bert.classifier_dropout(net, c)
  return net:dropout(c.classifier_dropout or c.hidden_dropout_prob)
end

---@type pretrained.Head
function bert.heads.ForSequenceClassification(net, c, body)
  local size = c.hidden_size
  local x = net:chain(body.hidden, nn.Select(2, 1), body.net:linear("pooler.dense", size, size))
  local classifier = net:linear("classifier", size, c.num_labels)
  return net:chain(x, nn.Tanh(), bert.classifier_dropout(net, c), classifier)
end

---@type pretrained.Head
function bert.heads.ForTokenClassification(net, c, body)
  local classifier = net:linear("classifier", c.hidden_size, c.num_labels)
  return net:chain(body.hidden, bert.classifier_dropout(net, c), classifier)
end

---@type pretrained.Head
function bert.heads.ForQuestionAnswering(net, c, body)
  return net:chain(body.hidden, net:linear("qa_outputs", c.hidden_size, 2))
end

---@type pretrained.Head
function bert.heads.ForMaskedLM(net, c, body)
  local size, scope = c.hidden_size, net:scope("cls.predictions")
  return net:chain(
    body.hidden,
    scope:linear("transform.dense", size, size),
    net:activation(c.hidden_act),
    bert.norm(scope, c, "transform.LayerNorm"),
    net:tied(scope:linear("decoder", size, c.vocab_size), c.tie_word_embeddings and body.embedding)
  )
end
bert.heads.ForPreTraining = bert.heads.ForMaskedLM

return bert
