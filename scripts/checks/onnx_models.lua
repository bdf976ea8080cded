-- Imports what onnx_models.py has exported: onnx_models.lua FOLDER [PATTERN]
-- Outputs must agree with ONNX Runtime's, plain and compiled, and gradients with PyTorch's.
local data = require("rekindle.data")
local difference = require("spec.onnx.cases").difference
local dir = require("pl.dir")
local nn = require("nn")
local onnx = require("onnx")
local torch = require("torch")

local function expect(what, actual, expected, tolerance)
  local fault = difference(actual, expected, tolerance)
  if fault then error(("%s: %s"):format(what, fault), 0) end
end

local function sorted(tensor)
  return (tensor:contiguous():view(-1):sort())
end

-- Exporters rename and transpose parameters, so they are paired by their values. Those that an
-- exporter has merged, as with a batch normalisation, have no pair.
local function compare_gradients(model, arrays)
  local weights, gradients = model:parameters()
  local by_values, paired, count = {}, 0, 0
  local function key_of(tensor)
    return ("%d %.9g %.9g"):format(tensor:nElement(), tensor:min(), tensor:max())
  end
  for i, weight in ipairs(weights) do
    by_values[key_of(weight)] = gradients[i]
  end
  for name, value in pairs(arrays) do
    local expected = name:find("^value:") and arrays[name:gsub("^value", "gradient")]
    local gradient = expected and by_values[key_of(value)]
    if gradient then expect(name, sorted(gradient), sorted(expected), 2e-3) end
    paired, count = paired + (gradient and 1 or 0), count + (expected and 1 or 0)
  end
  return ("%d of %d gradients paired"):format(paired, count)
end

local function check(path)
  local model, description = onnx.load(path)
  local arrays, input, report = data.readNPY((path:gsub("onnx$", "npz"))), nil, nil
  for _, runner in ipairs({ model, nn.compile(model:clone()) }) do
    for trial = 0, 1 do
      input = {}
      for _, port in ipairs(description.inputs) do
        input[port.name] = arrays[trial .. ":" .. port.name]
      end
      input = description.inputs[2] and input or input[description.inputs[1].name]
      expect("output", runner:forward(input), arrays[trial .. ":output"], 2e-4)
    end
    local gradient = runner:backward(input, arrays.gradOutput or arrays["1:output"])
    if arrays.gradInput then expect("gradInput", gradient, arrays.gradInput, 2e-3) end
    report = compare_gradients(runner, arrays)
  end
  if arrays.gradOutput then -- The length of a voice's output depends on values.
    assert(torch.LongTensor(model:outputShape(input)):prod() == arrays.gradOutput:nElement())
  end
  return ("%d layers, %d of attention, %s"):format(
    #model.modules,
    #model:findModules("nn.Attention"),
    report
  )
end

local paths, failures = dir.getfiles(arg[1], "*.npz"), 0
table.sort(paths)
for _, path in ipairs(paths) do
  if path:find(arg[2] or "") then
    local ok, report = pcall(check, (path:gsub("npz$", "onnx")))
    print(("%-4s %-28s %s"):format(ok and "ok" or "FAIL", path:match("([^/]*)%.npz$"), report))
    failures = failures + (ok and 0 or 1)
  end
end
os.exit(paths[1] and failures == 0 and 0 or 1)
