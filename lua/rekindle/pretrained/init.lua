---Models as Hugging Face publishes them. See docs/pretrained.md.
local Tokenizer = require("rekindle.pretrained.tokenizer")
local hub = require("rekindle.pretrained.hub")

local pretrained = { hub = hub }

---Reads a model's tokenizer.
---@param source string|pretrained.Repository a folder, or a name on the hub
---@param options? { revision: string? }
---@return pretrained.Tokenizer
function pretrained.tokenizer(source, options)
  return Tokenizer.load(hub.open(source, options))
end

return pretrained
