-- What must hold for any bytes: they are refused with a message of the importer's own, or they give
-- a DAG that can be printed.
local import = require("onnx.import")

return function(bytes)
  local ok, result = pcall(import.decode, bytes)
  if ok then return assert(tostring(result):find("^nn.DAG")) end
  assert(result:find("^cannot import the model: "), result)
  assert(not result:find("stack overflow") and not result:find("out of memory"), result)
end
