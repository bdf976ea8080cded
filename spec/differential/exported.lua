-- The route through ONNX. One Python process, which ONNX_PYTHON names, runs every exported model.
local cjson = require("cjson")
local files = require("spec.support.files")
local onnx = require("onnx")
local quote = require("pl.utils").quote_arg
local torch = require("torch")
local trees = require("spec.differential.trees")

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
end

-- The list of outputs that onnxruntime gives, or nil if the model has a layer that ONNX lacks.
function exported.run(model, shapes, input)
  if not folder then start() end
  local question = { folder .. "/model.onnx" }
  local is_written, refusal = pcall(onnx.export, model, shapes, question[1])
  if not is_written and refusal:find("cannot convert") then return nil end
  assert(is_written, refusal)
  trees.each(input, function(tensor)
    table.insert(question, tensor:totable())
  end)
  questions:write(cjson.encode(question), "\n")
  questions:flush()
  local answer = cjson.decode((assert(answers:read(), "ONNX_PYTHON has ended")))
  assert(type(answer) == "table", answer)
  return require("pl.tablex").imap(torch.Tensor, answer)
end

return exported
