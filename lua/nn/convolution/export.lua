---What the ONNX converters of layers over sequences, images and volumes share.

local export = {}

---One setting for each axis, from the outermost.
---@param module table
---@param prefix string
---@param default? integer
---@return integer[]
function export.setting(module, prefix, default)
  local values = {}
  for _, axis in ipairs({ "T", "H", "W" }) do
    if module["k" .. axis] then
      values[#values + 1] = math.floor(module[prefix .. axis] or default or 0)
    end
  end
  return values
end

---@param first integer[]
---@param second integer[]
---@return integer[]
function export.joined(first, second)
  return table.move(second, 1, #second, #first + 1, { unpack(first) })
end

---Lets a converter assume batch x channels x axes, as ONNX does.
---@param converter fun(module: any, call: onnx.Call, x: string): string
---@return onnx.Converter
function export.batched(converter)
  return function(module, call)
    local graph, x = call.graph, call.x
    local temporal = module.kW and not module.kH
    local single = call.input:dim() == (temporal and 2 or module.kT and 4 or 3)
    if single then x = graph:add("Unsqueeze", { x, { 0 } }) end
    if temporal then x = graph:add("Transpose", { x, perm = { 0, 2, 1 } }) end
    x = converter(module, call, x)
    if temporal then x = graph:add("Transpose", { x, perm = { 0, 2, 1 } }) end
    return single and graph:add("Squeeze", { x, { 0 } }) or x
  end
end

return export
