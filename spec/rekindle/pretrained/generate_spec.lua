-- A model with no layers, whose positions say which token comes next.
local checkpoints = require("spec.support.checkpoints")
local files = require("spec.support.files")
local pretrained = require("rekindle.pretrained")
local safetensors = require("safetensors")
local tokenizers = require("spec.support.tokenizers")
local torch = require("torch")

local SIZE = 13 -- one more than the tokenizer has
local A, B, SPACE, FIRST_BYTE, SECOND_BYTE, END = 1, 2, 3, 5, 6, 12

describe("Checkpoint:generate", function()
  local folder
  before_each(function()
    folder = files.new_folder()
  end)
  after_each(function()
    files.remove_folder(folder)
  end)

  local function load_model(positions, gain, logits, defaults)
    local config = { model_type = "gpt2", n_layer = 0, n_embd = SIZE, vocab_size = SIZE }
    config.n_positions, config.eos_token_id, config.bos_token_id =
      positions:size(1), END - 1, END - 1
    local texts = tokenizers.files(tokenizers.gpt2(), {
      ["config.json"] = config,
      ["generation_config.json"] = defaults,
      ["chat_template.jinja"] = "{{ messages[0].content }}{{ 'b' if add_generation_prompt }}",
    })
    for name, text in pairs(texts) do
      files.write(folder .. "/" .. name, text)
    end
    safetensors.save(folder .. "/model.safetensors", {
      ["wte.weight"] = torch.eye(SIZE),
      ["wpe.weight"] = positions,
      ["ln_f.weight"] = torch.Tensor(SIZE):fill(gain),
      ["ln_f.bias"] = logits,
    })
    return pretrained.load(folder)
  end

  local function saying(...)
    return load_model(
      torch.eye(SIZE):index(1, torch.LongTensor({ ... })):mul(10),
      1,
      torch.zeros(SIZE)
    )
  end

  -- It gives a, b and a space the chances 0.5, 0.3 and 0.2 at every step.
  local function drawing(defaults)
    local logits = torch.Tensor(SIZE):fill(-100)
    logits:narrow(1, 1, 3):copy(torch.Tensor({ 0.5, 0.3, 0.2 }):log())
    return load_model(torch.zeros(1000, SIZE), 0, logits, defaults)
  end

  local function streamed(model, settings)
    local pieces = {}
    settings.onToken = function(piece)
      table.insert(pieces, piece)
    end
    local text = model:generate("a", settings)
    assert.equal(text, table.concat(pieces))
    return pieces
  end

  it("stops at the end token, at maxTokens, or where the positions end", function()
    local model = saying(B, A, END, B, A)
    assert.equal("ba", model:generate("a"))
    assert.equal("ba", model:generate(""))
    assert.equal("b", model:generate("a", { maxTokens = 1 }))
    assert.equal("", model:generate("a", { maxTokens = 0 }))
    assert.equal("ba", model:generate("bbbb"))
    assert.error_matches(function()
      model:generate("bbbb", { maxTokens = 3 })
    end, "at most 5 tokens, but the prompt has 4")
  end)

  it("puts messages through the chat template", function()
    assert.equal("a", saying(B, A, END):generate({ { role = "user", content = "b" } }))
  end)

  it("streams whole characters, and passes over logits that have no token", function()
    assert.same({ "b", "é", "a" }, streamed(saying(B, FIRST_BYTE, SECOND_BYTE, SIZE, A), {}))
  end)

  it("ends before a stop string, and streams no part of it", function()
    local model = saying(A, B, A, A, SPACE, B, A)
    assert.same({ "ab", "a" }, streamed(model, { stop = "a b" }))
    assert.equal("abaa ba", table.concat(streamed(model, { stop = { "aaa", "bb" } })))
  end)

  it("draws by temperature, topK and topP", function()
    local model = drawing()
    for _, case in ipairs({
      { { temperature = 1 }, 0.5, 0.2 },
      { { temperature = 0.5 }, 25 / 38, 4 / 38 },
      { { topK = 2 }, 5 / 8, 0 },
      { { topP = 0.6 }, 5 / 8, 0 },
      { { topP = 0.6, topK = 2 }, 1, 0 },
      { {}, 1, 0 },
    }) do
      case[1].maxTokens, case[1].seed = 800, 1
      local text = model:generate("a", case[1])
      assert.near(case[2], select(2, text:gsub("a", "")) / 800, case[2] < 1 and 0.05 or 0)
      assert.near(case[3], select(2, text:gsub(" ", "")) / 800, case[3] > 0 and 0.04 or 0)
    end
  end)

  it("repeats itself for a seed, and leaves torch's generator alone", function()
    local model = drawing({ do_sample = true, max_new_tokens = 30 })
    local before, text = torch.getRNGState(), model:generate("a", { seed = 7 })
    assert.equal(30, #text)
    assert.equal(text, model:generate("a", { seed = 7 }))
    assert.are_not.equal(text, model:generate("a", { seed = 8 }))
    assert.is_true(before:equal(torch.getRNGState()))
  end)

  it("names an option or a default that it cannot follow", function()
    local model = drawing({ num_beams = 4 })
    local function refuses(text, settings)
      assert.error_matches(function()
        model:generate("a", settings)
      end, text)
    end
    refuses("num_beams must be 1")
    model.generationConfig.num_beams = nil
    refuses("there is no option 'max_tokens'", { max_tokens = 1 })
    refuses("stop must be", { stop = { "" } })
    refuses("topP must be", { topP = 0 })
  end)

  it("leaves no cache behind, even if onToken fails", function()
    local model, case = pretrained.load(checkpoints.write("gpt2", folder)), checkpoints.cases.gpt2
    local batch = model.tokenizer:encodeBatch({ "dog" })
    local before = model.model:forward(batch):clone()
    assert.is_false(pcall(model.generate, model, checkpoints.shared.prompt, { onToken = error }))
    assert.error_matches(function()
      model:generate(checkpoints.shared.prompt, {
        onToken = function(text)
          model:embed(text)
        end,
      })
    end, "from within its own onToken")
    assert.is_true(before:equal(model.model:forward(batch)))
    assert.equal(case.greedy, model:generate(checkpoints.shared.prompt, { maxTokens = 12 }))
  end)
end)
