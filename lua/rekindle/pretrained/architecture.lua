---From a config.json to a model of meta tensors, by way of its family.
local Builder = require("rekindle.pretrained.builder")
local config = require("rekindle.pretrained.config")
local meta = require("nn.shapes.meta")
local names = require("nn.names")
local options = require("rekindle.options")
local sorted_keys = require("torch.support.sorted_keys")

---@alias pretrained.Head fun(net: pretrained.Builder, c: table, body: pretrained.Body): nn.Module

---Describes one `model_type`. See docs/pretrained.md.
---@class pretrained.Family
---@field name string what its classes start with in `architectures`, such as "Bert"
---@field prefix? string the name of the base model within one that has a head
---@field settings pretrained.Rules
---@field build fun(net: pretrained.Builder, c: table): pretrained.Body
---@field heads table<string, pretrained.Head> by the rest of the class's name
---@field generates? string the head, named lm_head, that predicts the next token
---@field processor? string the image processor, where preprocessor_config.json names none
---@field renamed? table<string, string> arguments of gsub, from a path to the checkpoint's name
---@field transposed? string[] patterns of the matrices that a checkpoint holds as inputs x outputs
---@field optional? string[] patterns of the tensors that only some of the heads use
---@field derived? string[] patterns of the tensors that are stored, but follow from the settings

---What a family's `build` returns.
---@class pretrained.Body
---@field hidden nn.Module the base model's last node
---@field net? pretrained.Builder the base model's builder, which is filled in for the heads
---@field channels? integer of the images that it reads
---@field embedding? nn.Module of the tokens that it reads
---@field context? number the most tokens that it reads
---@field whole_prompt? boolean whether a prompt read in parts would give other results

local architecture = {}

---The name of a family's module, or the family itself, by `model_type`.
---@type table<string, string|pretrained.Family>
architecture.families = {}
local BUILT_IN = "bert dinov2 distilbert gpt2 llama resnet roberta vit xlm-roberta"
for model_type in BUILT_IN:gmatch("%S+") do
  architecture.families[model_type] = "rekindle.pretrained.families." .. model_type:gsub("-", "_")
end

local EVERY_FAMILY = {
  architectures = config.list_of(options.string),
  id2label = { options.table },
  num_labels = config.size(),
  add_cross_attention = config.absent,
  auto_map = config.absent,
  is_encoder_decoder = config.absent,
  pruned_heads = config.absent,
  quantization_config = config.absent,
}

---@param given table config.json
---@return boolean
function architecture.is_timm(given)
  return given.model_type == nil and given.architecture ~= nil
end

---@param given table config.json
---@return pretrained.Family
function architecture.family_of(given)
  if architecture.is_timm(given) then return require("rekindle.pretrained.families.timm_resnet") end
  local family = architecture.families[given.model_type]
  if not family then
    local known = table.concat(sorted_keys(architecture.families), ", ")
    local shown = type(given.model_type) == "string" and ('"%s"'):format(given.model_type)
    local cause = shown and "the model_type " .. shown .. " is not supported" or "no model_type"
    options.fail("config.json", "%s; there are %s, and timm's ResNets", cause, known)
  end
  if type(family) == "string" then return require(family) end
  return family
end

---@param family pretrained.Family
---@return string? head the one that gives logits for a whole text or image
function architecture.classifier_of(family)
  local text, image = "ForSequenceClassification", "ForImageClassification"
  return family.heads[text] and text or family.heads[image] and image or nil
end

---@param family pretrained.Family
---@param c table
---@return string head "Model" for none
local function head_of(family, c)
  if family.name == "timm" then return c.num_classes > 0 and "ForImageClassification" or "Model" end
  local class = c.architectures and c.architectures[1]
    or family.name .. (family.generates or "Model")
  local known = { family.name .. "Model" }
  if class == known[1] then return "Model" end
  for _, head in ipairs(sorted_keys(family.heads)) do
    if class == family.name .. head then return head end
    table.insert(known, family.name .. head)
  end
  local message = "the architecture %s is not supported; there are %s"
  return options.fail("config.json", message, class, table.concat(known, ", "))
end

---@param c table
---@return string[]? labels
local function labels_of(c)
  if not c.id2label then return c.label_names end
  local labels = {}
  for i = 1, #sorted_keys(c.id2label) do
    local label = c.id2label[tostring(i - 1)]
    label = type(label) == "number" and tostring(label) or label
    labels[i] = options.expect("config.json", "id2label's " .. i - 1, label, options.string)
  end
  return labels[1] and labels
end

---@class pretrained.Outline
---@field model nn.DAG of meta tensors
---@field family pretrained.Family
---@field head string
---@field body pretrained.Body
---@field head_modules nn.Module[]
---@field labels? string[]

---Checks the settings.
---@param given table config.json
---@return table c the settings, with their defaults
---@return pretrained.Family family
---@return string head
function architecture.read(given)
  local family = architecture.family_of(given)
  local c = config.read("config.json", given, EVERY_FAMILY, family.settings)
  return c, family, head_of(family, c)
end

---@param given table config.json
---@param tensor_count integer in the checkpoint, which bounds the work
---@return pretrained.Outline
function architecture.outline(given, tensor_count)
  local c, family, head_name = architecture.read(given)
  local outline = { family = family, head = head_name, labels = labels_of(c) }
  c.num_labels = c.num_classes or outline.labels and #outline.labels or c.num_labels or 2
  meta.by_default(function()
    local net = Builder.new(20 * tensor_count + 1000)
    local head = family.heads[outline.head]
    local base = head and family.prefix and net:scope(family.prefix) or net
    local body = family.build(base, c)
    body.net = base
    if not names.of(body.hidden) then base:named("hidden", body.hidden) end
    local count = #net.dag.modules
    local output = head and head(net, c, body) or body.hidden
    outline.head_modules = { unpack(net.dag.modules, count + 1) }
    outline.model, outline.body = net:finish(output), body
  end)
  return outline
end

return architecture
