---RoBERTa: BERT with other positions and heads.
local bert = require("rekindle.pretrained.families.bert")
local config = require("rekindle.pretrained.config")
local nn = require("nn")
local tablex = require("pl.tablex")

---@type pretrained.Family
local roberta = {
  name = "Roberta",
  prefix = "roberta",
  settings = tablex.union(
    bert.settings,
    { vocab_size = config.size(50265), pad_token_id = config.count(1) }
  ),
  renamed = { ["^lm_head%.decoder%.bias$"] = "lm_head.bias" },
  optional = { "^pooler%.", "^lm_head%.", "^classifier%.", "^qa_outputs%." },
  build = function(net, c)
    return bert.build(net, c, c.pad_token_id + 1)
  end,
  heads = {
    ForTokenClassification = bert.heads.ForTokenClassification,
    ForQuestionAnswering = bert.heads.ForQuestionAnswering,
  },
}

---@type pretrained.Head
function roberta.heads.ForSequenceClassification(net, c, body)
  return net:chain(
    body.hidden,
    nn.Select(2, 1),
    bert.classifier_dropout(net, c),
    net:linear("classifier.dense", c.hidden_size, c.hidden_size),
    nn.Tanh(),
    bert.classifier_dropout(net, c),
    net:linear("classifier.out_proj", c.hidden_size, c.num_labels)
  )
end

---@type pretrained.Head
function roberta.heads.ForMaskedLM(net, c, body)
  local decoder = net:linear("lm_head.decoder", c.hidden_size, c.vocab_size)
  return net:chain(
    body.hidden,
    net:linear("lm_head.dense", c.hidden_size, c.hidden_size),
    nn.GELU(),
    bert.norm(net, c, "lm_head.layer_norm"),
    net:tied(decoder, c.tie_word_embeddings and body.embedding)
  )
end

return roberta
