local checkpoints = require("spec.support.checkpoints")
local files = require("spec.support.files")
local json = require("cjson")
local lora = require("rekindle.lora")
local pretrained = require("rekindle.pretrained")
local shell = require("spec.support.shell")

describe("examples/pretrained/", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  local function run(script, file, model, options)
    local command = "%s examples/pretrained/" .. script .. " %s --model %s --out %s " .. options
    return files.shell(command, shell.th, file, model, folder .. "/out")
  end

  it("text_classifier.lua learns the classes of a CSV file", function()
    local rows, path = { "text,label" }, folder .. "/reviews.csv"
    for i = 1, 40 do
      rows[i + 1] = i % 2 == 0 and ("cat "):rep(i % 5 + 1) .. ",yes"
        or ("dog "):rep(i % 3 + 1) .. ",no"
    end
    files.write(path, table.concat(rows, "\n"))
    local model = checkpoints.write("bert", folder)
    assert.matches(
      "accuracy 100.0%%",
      run("text_classifier.lua", path, model, "--epochs 15 --rate 0.01")
    )
    local saved = pretrained.load(folder .. "/out")
    assert.same({ "no", "yes" }, saved.labels)
    assert.same({ 2, 1 }, saved:classify({ "cat cat", "dog" }):argmax(2):view(-1):totable())
  end)

  it("text_classifier.lua refuses a file of one class", function()
    local path, model = folder .. "/reviews.csv", checkpoints.write("bert", folder)
    files.write(path, "text,label\ncat,yes\ndog,yes\nbird,yes\n")
    assert.matches(
      "every row of .* has the class 'yes'",
      run("text_classifier.lua", path, model, "")
    )
  end)

  for _, weights in ipairs({ "float", "bf16", "int8" }) do
    it("chat_lora.lua learns an answer, over weights in " .. weights, function()
      local model, path = checkpoints.write("llama", folder), folder .. "/chat.jsonl"
      local template = "{% for m in messages %}{{ m.content }} , {% endfor %}"
      files.write(model .. "/chat_template.jinja", template)
      local question = { role = "user", content = "a" }
      files.write(
        path,
        json.encode({ messages = { question, { role = "assistant", content = "the bird sat" } } })
      )
      local printed =
        run("chat_lora.lua", path, model, "--epochs 20 --rate 0.02 --ask a --weights " .. weights)
      assert.matches("/out\n ?the bird sat", printed)
      local chat = lora.merge(lora.load(pretrained.load(model), folder .. "/out"))
      chat:save(folder .. "/merged")
      local merged = pretrained.load(folder .. "/merged")
      assert.matches(
        "^ ?the bird sat",
        merged:generate({ question }, { maxTokens = 5, temperature = 0 })
      )
    end)
  end
end)
