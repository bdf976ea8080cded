-- Runs the cases that write_cases.py has written.
local cjson = require("cjson")
local files = require("spec.support.files")
local onnx = require("onnx")
local torch = require("torch")

local cases = {}

-- Each case has a name, a variant, the path of its model, and trials with inputs and outputs.
function cases.read(folder)
  local all = torch.DoubleStorage(folder .. "/arrays.bin")
  local list = cjson.decode(files.read(folder .. "/cases.json"))
  for _, case in ipairs(list) do
    for _, trial in ipairs(case.trials) do
      for _, arrays in pairs(trial) do
        for name, array in pairs(arrays) do
          local sizes = torch.LongStorage(array.shape[1] and array.shape or { 1 })
          local is_empty = torch.LongTensor(sizes):min() == 0
          arrays[name] = is_empty and torch.DoubleTensor()
            or torch.DoubleTensor(all, array.offset / 8 + 1, sizes)
          case.is_half = case.is_half or array.type:find("float16") ~= nil
        end
      end
    end
  end
  return list
end

-- A trial's inputs as a model takes them.
function cases.input(model, description, trial)
  local input = {}
  for _, port in ipairs(description.inputs) do
    input[port.name] = trial.inputs[port.name]:type(model:type()):clone()
  end
  return description.inputs[2] and input or select(2, next(input)) or torch.FloatTensor(1)
end

-- Says how a tensor differs from the expected one, unless they agree.
function cases.difference(actual, expected, tolerance)
  if not actual:isSameSizeAs(expected) then
    local function text(tensor)
      return table.concat(tensor:size():totable(), "x")
    end
    return ("the shape is %s, not %s"):format(text(actual), text(expected))
  end
  actual, expected = actual:double(), expected:double()
  local gap = (actual - expected):abs():cdiv(torch.abs(expected):add(1))
  gap
    :maskedFill(actual:eq(expected), 0)
    :maskedFill(actual:ne(actual):cmul(expected:ne(expected)), 0)
  local is_near = gap:max() <= tolerance
  return not is_near and ("it is off by %g"):format(gap:max()) or nil
end

-- Imports and runs a case. Returns how it differs from what is expected, if it does.
function cases.run(case, prepare)
  local model, description = onnx.load(case.path)
  local runner = prepare and prepare(model) or model
  assert(case.trials[1], "its inputs or outputs are not tensors of numbers")
  for _, trial in ipairs(case.trials) do
    local output = runner:forward(cases.input(model, description, trial))
    for name, expected in pairs(trial.outputs) do
      local actual = torch.isTensor(output) and output or output[name]
      local difference = cases.difference(actual, expected, case.is_half and 2e-2 or 1e-4)
      if difference then return ("%s: %s"):format(name, difference) end
    end
  end
end

return cases
