local cjson = require("cjson")
local files = require("spec.support.files")
local heads = require("spec.support.heads")
local nn = require("nn")
local tablex = require("pl.tablex")
local tensorboard = require("rekindle.tensorboard")
local torch = require("torch")
local trainer = require("rekindle.trainer")

describe("rekindle.tensorboard", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  it("frames a record with its length and masked CRC32C", function()
    assert.equal(0xE3069283, require("rekindle.crc32c")("123456789"))
    local board = tensorboard.open(folder)
    assert.equal("\24\0\0\0\0\0\0\0\163\127\75\34", files.read(board.path):sub(1, 12))
    assert.is_true(tensorboard.open(folder).path > board.path)
  end)

  it("refuses a missing step, and a writer that is closed", function()
    local board = tensorboard.open(folder)
    assert.matches("the step must be", select(2, pcall(board.scalar, board, "a", 1)))
    board:close()
    assert.matches("is closed", select(2, pcall(board.scalar, board, "a", 1, 1)))
  end)

  -- ONNX_PYTHON names a Python that has tensorboard.
  local python = os.getenv("ONNX_PYTHON")
  if (python or "") == "" then return pending("is read by TensorBoard: set ONNX_PYTHON") end

  local function read()
    local text = files.shell("%s spec/rekindle/read_events.py %s 2>/dev/null", python, folder)
    return cjson.decode(text)
  end

  it("writes scalars, histograms, images and graphs that TensorBoard reads", function()
    local board, shared = tensorboard.open(folder), nn.Linear(2, 2):setName("a/b")
    board:scalar("caf\233", 0.25, 3)
    board:histogram("spread", torch.FloatTensor({ 0, 0.5, 64, 0 / 0, math.huge }), 1)
    board:histogram("constant", torch.ByteTensor({ 2, 2 }), 1)
    board:image("red", torch.Tensor({ 1, 0, 0 }):view(3, 1, 1):expand(3, 2, 5), 7)
    board:graph(nn.Sequential():add(shared):add(shared))
    tensorboard.open(folder):scalar("later", 1, 9)

    local found = read()
    assert.same({ { 3, 0.25 } }, found["caf\239\191\189"])
    local buckets = found.spread[1][2]
    assert.same({ 64, { 0, 1, 2 }, { 63, 64, 1 } }, { #buckets, buckets[1], buckets[64] })
    assert.same({ { 1, { { 2, 2, 2 } } } }, found.constant)
    assert.same({ { 7, { { 5, 2 }, { 255, 0, 0 } } } }, found.red)
    assert.same({ "Linear", { "a_b" }, {} }, found.graph.a_b_2)
  end)

  it("shows each step of a resumed run once", function()
    local options = { folder = folder, tensorboard = true, epochs = 2, checkpointSteps = 4 }
    options.onStep = function(at)
      assert(at.step < 7)
    end
    options.onEpoch = function(record, board)
      board:scalar("own", record.epoch, record.step)
    end
    assert.is_false((pcall(trainer.fit, heads(options))))
    options.onStep = nil
    local history = trainer.fit(heads(options))

    local found = read()
    local steps = tablex.imap(function(event)
      return event[1]
    end, found["step/size.loss"])
    assert.same(tablex.range(1, 12), steps)
    assert.same({ { 6, 1 }, { 12, 2 } }, found.own)
    assert.near(history[2]["class.accuracy"], found["epoch/class.accuracy"][2][2], 1e-6)
    assert.equal(2, #found["state/1.weight"])
    assert.same({ "Input", {}, { { 4, 3 } } }, found.graph["input.colour"])
    assert.same(
      { "Linear", { "classifier/Tanh[1]" }, { { 4, 4 } } },
      found.graph["classifier/Linear[2]"]
    )
    assert.same({ "classifier/Linear[2]" }, found.graph["output.class"][2])
  end)
end)
