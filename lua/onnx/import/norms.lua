---Normalisation layers that take the product and the sum after them as their weight and bias.
local Builder = require("onnx.import.Builder")
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")

local norms = {}

---Whether a value has these last sizes, and only sizes of 1 before them.
---@param value onnx.Value
---@param shape integer[]
---@return boolean
local function ends_with(value, shape)
  return Builder.count(value.shape) == Builder.count(shape)
    and layout.equal({ unpack(value.shape, #value.shape - #shape + 1) }, shape)
end

---@param g onnx.Builder
---@param x onnx.Value
---@param make fun(): nn.Module without parameters
---@param given integer[] the shape in which the parameters meet the output
---@param held integer[] the shape in which the layer holds them
---@param shifts boolean whether it can have a bias
---@return onnx.Value
local function normalize(g, x, make, given, held, shifts)
  local function with(weight, bias)
    local module = g:learn(make(), "weight", weight and layout.reshape(g, weight, held))
    local result = g:map(g:learn(module, "bias", bias and layout.reshape(g, bias, held)), x)
    result.absorbs = {}
    if not weight then
      function result.absorbs.mul(value)
        return ends_with(value, given) and with(value) or nil
      end
    elseif shifts and not bias then
      function result.absorbs.add(value)
        return ends_with(value, given) and with(weight, value) or nil
      end
    end
    return result
  end
  return with()
end

---@param g onnx.Builder
---@param class "LayerNorm"|"RMSNorm"
---@param x onnx.Value
---@param first integer the first of the dimensions that are normalised together
---@param eps number
---@return onnx.Value
function norms.last_dimensions(g, class, x, first, eps)
  local shape = { unpack(x.shape, first) }
  if not Builder.count(shape) then refuse("the sizes that it normalises must be fixed") end
  return normalize(g, x, function()
    return nn[class](shape, eps, false)
  end, shape, shape, class == "LayerNorm")
end

---@param g onnx.Builder
---@param x onnx.Value
---@param groups integer
---@param channels integer
---@param eps number
---@return onnx.Value
function norms.groups(g, x, groups, channels, eps)
  local given = { channels }
  for dim = 3, #x.shape do
    given[dim - 1] = 1
  end
  return normalize(g, x, function()
    return nn.GroupNorm(groups, channels, eps, false)
  end, given, { channels }, true)
end

return norms
