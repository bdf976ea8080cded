local Tokenizer = require("rekindle.pretrained.tokenizer")
local cases = require("spec.rekindle.pretrained.templates")
local files = require("spec.support.files")
local tiny = require("spec.support.tokenizers")

local TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
  .. "{% if add_generation_prompt %}b{% endif %}"
local MESSAGES = { { role = "user", content = "a" } }

local function make(more)
  return Tokenizer.from_texts(tiny.files(tiny.llama(), more), "tiny")
end

describe("applyChatTemplate", function()
  local plain = make()
  local function render(template, variables, tools)
    return plain:applyChatTemplate(
      MESSAGES,
      { template = template, variables = variables, tools = tools }
    )
  end

  it("uses the model's template and special tokens, and adds no second start", function()
    local config =
      { chat_template = TEMPLATE, tokenizer_class = "LlamaTokenizer", add_bos_token = true }
    local tokenizer = make({ ["tokenizer_config.json"] = config })
    assert.equal("<s>a</s>", tokenizer:applyChatTemplate(MESSAGES))
    local ids =
      tokenizer:applyChatTemplate(MESSAGES, { addGenerationPrompt = true, tokenize = true })
    assert.same({ 2, 7, 3, 8 }, ids)
  end)

  it("prefers chat_template.jinja, and chooses among named templates", function()
    local named = { { name = "default", template = "d" }, { name = "tool_use", template = "t" } }
    local more = { ["tokenizer_config.json"] = { chat_template = named } }
    assert.equal("d", make(more):applyChatTemplate(MESSAGES))
    assert.equal("t", make(more):applyChatTemplate(MESSAGES, { tools = { {} } }))
    more["chat_template.jinja"] = "file\n"
    assert.equal("file", make(more):applyChatTemplate(MESSAGES))
  end)

  it("writes a tool's keys in their usual order", function()
    local tool =
      { description = "d", name = "n", parameters = { properties = {}, type = "object" } }
    assert.equal(
      '[{"name": "n", "description": "d", "parameters": {"type": "object", "properties": {}}}]',
      render("{{ tools | tojson }}", nil, { tool })
    )
  end)

  for _, case in ipairs(cases.templates) do
    it("renders " .. case[1], function()
      assert.equal(case[2], render(case[1], cases.variables))
    end)
  end

  for cause, template in pairs({
    ["the filter wordwrap is not supported"] = "{{ 'a' | wordwrap }}",
    ["the method pop is not supported"] = "{{ messages.pop() }}",
    ["{% include %} is not supported"] = "{% include 'other' %}",
    ["{% endif %} is missing"] = "{% if true %}",
    ["it refuses these messages: no system"] = "{{ raise_exception('no system') }}",
    ["expected a string, got undefined"] = "{{ 'a' + missing }}",
    ["cannot take b of something undefined"] = "{{ a.b }}",
    ["far more work"] = "{% for i in range(999) if range(999) | join %}{% endfor %}",
    ["more work than"] = "{{ 'a' * 9999999999 }}",
  }) do
    it("fails with: " .. cause, function()
      files.refuses(cause, render, template)
    end)
  end

  it("takes a long message", function()
    local long = { { role = "user", content = ("a"):rep(2 ^ 24) } }
    assert.equal(2 ^ 24 + 7, #plain:applyChatTemplate(long, { template = TEMPLATE }))
  end)

  it("refuses a model without a template, and messages without their fields", function()
    files.refuses("has no chat template", plain.applyChatTemplate, plain, MESSAGES)
    files.refuses("a list of messages", plain.applyChatTemplate, plain, MESSAGES[1])
    files.refuses("message 1 has no content", plain.applyChatTemplate, plain, { { role = "user" } })
  end)
end)
