-- The route through ONNX. One Python process, which ONNX_PYTHON names, runs every exported model.
local cjson = require("cjson")
local files = require("spec.support.files")
local onnx = require("onnx")
local quote = require("pl.utils").quote_arg
local torch = require("torch")
local tree = require("torch.support.tree")

local exported = {}

local folder, questions, answers

local function start()
  folder = files.new_folder()
  files.shell("mkfifo %s", folder .. "/answers")
  local command = "%s spec/differential/onnx_server.py > %s/answers"
  questions = io.popen(command:format(quote(os.getenv("ONNX_PYTHON")), quote(folder)), "w")
  answers = assert(io.open(folder .. "/answers"))
end

function exported.stop()
  if not folder then return end
  questions:close()
  files.remove_folder(folder)
  folder = nil
end

-- The tensors of a value as a file has them, in which a layout is its lengths.
function exported.tensors(value)
  return tree.map(function(leaf)
    return torch.isTensor(leaf) and leaf or leaf:lengthTensor()
  end, tree.leaves(value))
end

function exported.shapes(value)
  return tree.map(function(leaf)
    return torch.isTensor(leaf) and leaf:size():totable() or "lengths"
  end, value)
end

-- Checks a file, and gives the list of its outputs in onnxruntime, and what it declares by name.
function exported.run_file(path, input, optimizes)
  if not folder then start() end
  local question = { path, optimizes or false }
  for _, tensor in ipairs(exported.tensors(input)) do
    table.insert(question, tensor:totable())
  end
  questions:write(cjson.encode(question), "\n")
  questions:flush()
  local answer = cjson.decode((assert(answers:read(), "ONNX_PYTHON has ended")))
  assert(type(answer) == "table", answer)
  return require("pl.tablex").imap(torch.Tensor, answer.outputs), answer.declared
end

-- The list of outputs of a file once it has been imported.
function exported.run_imported(path, input)
  local model, description = onnx.load(path)
  local named, tensors = {}, exported.tensors(input)
  for i, port in ipairs(description.inputs) do
    named[port.name] = tensors[i]:float():clone()
  end
  local output, outputs = model:forward(tensors[2] and named or select(2, next(named))), {}
  for i, port in ipairs(description.outputs) do
    outputs[i] = torch.isTensor(output) and output or output[port.name]
  end
  return outputs
end

local function has_fractions(tensor)
  return torch.isTensor(tensor) and tensor:double():ne(tensor:double():clone():floor()):any()
end

-- Both lists for a model, or nil if it has a layer that ONNX lacks.
function exported.run(model, shapes, input, imports)
  if not folder then start() end
  local path = folder .. "/model.onnx"
  local options = { floatIndices = tree.any(has_fractions, input) or nil }
  local is_written, refusal = pcall(onnx.export, model, shapes, path, options)
  if not is_written and refusal:find("cannot convert") then return nil end
  assert(is_written, refusal)
  return exported.run_file(path, input), imports and exported.run_imported(path, input) or nil
end

return exported
