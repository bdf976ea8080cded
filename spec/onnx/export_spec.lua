local cjson = require("cjson")
local files = require("spec.support.files")
local modules = require("spec.support.modules")
local nn = require("nn")
local onnx = require("onnx")
local torch = require("torch")
require("nngraph")

local chain, side_by_side = modules.chain, modules.fill

local models = {}

function models.a_border_of_cropped_pixels()
  return nn.SpatialReplicationPadding(-1, 2, 0, 0), { { "N", 1, 2, 1 } }
end

function models.convolutions()
  local normalization = nn.SpatialBatchNormalization(4)
  normalization.running_mean:uniform(-1, 1)
  normalization.running_var:uniform(0.5, 2)
  return chain(
    nn.SpatialReflectionPadding(1, 2, 0, 1),
    nn.SpatialConvolution(2, 4, 3, 2, 1, 1, 1, 0),
    normalization,
    nn.PReLU(4),
    nn.SpatialCrossMapLRN(3, 0.5),
    nn.SpatialDilatedConvolution(4, 8, 2, 2, 1, 1, 0, 0, 2, 1):noBias(),
    nn.SpatialMaxPooling(3, 3, 2, 2):ceil(),
    nn.PixelShuffle(2),
    nn.SpatialFullConvolution(2, 2, 3, 3, 2, 2, 1, 1, 1, 0),
    nn.SpatialAveragePooling(3, 3, 2, 2, 1, 1):ceil(),
    nn.SpatialDropout(0.2),
    nn.SpatialUpSamplingBilinear({ oheight = 6, owidth = 4 }),
    nn.SpatialUpSamplingNearest(2),
    nn.SpatialAdaptiveMaxPooling(2, 3),
    nn.View(12),
    nn.Linear(12, 5),
    nn.LogSoftMax()
  ),
    { { "N", 2, 8, 9 } }
end

function models.activations()
  local all = side_by_side(
    nn.ConcatTable(),
    nn.ReLU(true),
    nn.Threshold(0.1, 2),
    nn.ReLU6(),
    nn.ELU(0.5),
    nn.LeakyReLU(0.3),
    nn.RReLU(),
    nn.Tanh(),
    nn.Sigmoid(),
    nn.LogSigmoid(),
    nn.SoftPlus(2),
    nn.SoftSign(),
    nn.Clamp(-1, 0.5),
    nn.SoftMax(),
    chain(nn.Square(), nn.Sqrt(0.1), nn.Power(3), nn.Log()),
    chain(nn.MulConstant(2), nn.AddConstant(1), nn.Dropout(0.3, true), nn.Exp(), nn.Abs()),
    chain(nn.CMul(6), nn.Add(6), nn.Mul(), nn.Normalize(2))
  )
  return all, { { "N", 6 } }
end

function models.containers()
  return chain(
    side_by_side(
      nn.DepthConcat(2),
      nn.SpatialConvolutionMM(2, 1, 1, 1),
      nn.SpatialConvolution(2, 1, 2, 3)
    ),
    side_by_side(nn.Parallel(2, 3), nn.Narrow(3, 2, 2), nn.Transpose({ 2, 3 })),
    nn.Bottle(side_by_side(nn.Concat(2), nn.Linear(6, 2), nn.Identity())),
    side_by_side(nn.ConcatTable(), nn.Max(3), nn.Mean(2, 2), nn.Select(-1, -1)),
    nn.MapTable(nn.Tanh()),
    nn.NarrowTable(1, 3),
    nn.CMaxTable()
  ),
    { { "N", 2, 4, 4 } }
end

function models.dimensions_from_the_end()
  return chain(
    nn.Narrow(-1, -1, 2),
    nn.Transpose({ 1, 2 }):setNumInputDims(2),
    side_by_side(nn.Parallel(-3, -1), nn.Tanh(), nn.Abs())
  ),
    { { "N", 2, 4, 5 } }
end

function models.a_DAG()
  local left, right, join, sum =
    nn.Linear(3, 4), nn.Linear(5, 4), nn.JoinTable(1, 1), nn.CAddTable()
  local dag = nn.DAG()
  dag:connect(left, nn.ReLU(true), sum, join)
  dag:connect(right, sum)
  dag:connect(left, join)
  return dag:setInput({ left, right }):setOutput({ join, sum }), { { "N", 3 }, { "N", 5 } }
end

function models.a_gModule()
  local words = nn.Identity()()
  local frames = words
    - nn.LookupTable(9, 4)
    - nn.TemporalConvolution(4, 3, 2)
    - nn.TemporalMaxPooling(2)
  local first, second = (frames - nn.SplitTable(2)):split(2)
  local products = nn.MM(false, true)({ frames, frames })
  return nn.gModule({ words }, { nn.CMulTable()({ first, second }), products }), { { "N", 5 } }, 9
end

function models.a_sequence_of_any_length()
  local tanh = nn.Tanh()
  local frames = chain(nn.Narrow(1, 2, -1), tanh, nn.TemporalConvolution(3, 4, 2), tanh, nn.SiLU())
  local ends = side_by_side(nn.ConcatTable(), nn.Narrow(1, -1, 1), nn.Reduce("max", 1), nn.GELU())
  return nn.compile(chain(frames, nn.GELU("tanh"), ends)), { { "N", 3 } }
end

function models.one_image()
  local normalization = nn.SpatialBatchNormalization(5)
  normalization.running_mean:uniform(-1, 1)
  local rectifier, pooling = nn.PReLU(5), nn.SpatialDilatedMaxPooling(2, 2, 2, 2, 1, 1, 2, 3):ceil()
  rectifier.weight:uniform()
  local rest = chain(nn.Permute(2, 1, 3), nn.FlattenDimensions(2, 2), nn.CMul(30, 4))
  return chain(normalization, rectifier, pooling, rest), { { 5, 8, 10 } }
end

describe("ONNX export", function()
  local folder, path

  files.scratch(function(scratch)
    torch.manualSeed(1)
    folder = scratch
    path = folder .. "/model.onnx"
  end)

  -- ONNX_PYTHON names a Python that has onnx and onnxruntime.
  local python = os.getenv("ONNX_PYTHON")
  for name, make in pairs(models) do
    (python and it or pending)("of " .. name .. " agrees with onnxruntime #onnxruntime", function()
      local model, shapes, words = make()
      onnx.export(model, #shapes == 1 and shapes[1] or shapes, path)
      local inputs, values = {}, {}
      for i, shape in ipairs(shapes) do
        inputs[i] = torch.randn(5, unpack(shape, 2))
        values[i] = (words and inputs[i]:random(words) or inputs[i]):totable()
      end
      files.write(folder .. "/inputs", cjson.encode(values))
      local text =
        files.shell("%s spec/onnx/run_model.py %s < %s", python, path, folder .. "/inputs")
      assert.matches("^%[%[", text)

      model:evaluate()
      local expected = model:forward(#inputs == 1 and inputs[1] or inputs)
      expected = torch.isTensor(expected) and { expected } or expected
      local outputs = cjson.decode(text)
      assert.equal(#expected, #outputs)
      for i, output in ipairs(outputs) do
        assert.same(expected[i]:size():totable(), torch.Tensor(output):size():totable())
        assert.near(0, (expected[i] - torch.Tensor(output)):abs():max(), 1e-4)
      end
    end)
  end

  it("loads before nn does", function()
    assert.equal("[0]", files.run("require('onnx')"))
  end)

  it("runs as a command, and gives the same bytes as the function", function()
    local model = models.a_DAG()
    torch.save(folder .. "/model.t7", model)
    onnx.export(model, { { "N", 3 }, { "N", 5 } }, path)

    local said = files.shell("cd %s; /proc/$PPID/exe -m onnx model.t7 other.onnx Nx3 Nx5", folder)

    assert.equal("", said)
    assert.equal(files.read(path), files.read(folder .. "/other.onnx"))
  end)

  it("refuses a layer that would hold for only some sizes", function()
    for _, layer in ipairs({ nn.SplitTable(1), nn.GatedLinearUnit(1) }) do
      assert.error_matches(function()
        onnx.export(chain(nn.Tanh(), layer), { "N", "N", 2 }, path)
      end, "cannot convert " .. torch.type(layer) .. " (model.modules[2])", 1, true)
    end
  end)

  it("refuses a model whose result changes when a small N drops a dimension", function()
    for name, case in pairs({
      ["Squeeze (model.modules[1]): for N = 1"] = { { "N", 1, 4, 4 }, nn.Squeeze(), nn.Sum(2) },
      ["View (model.modules[1]): for N = 1"] = { { "N", 9 }, nn.View(3, 3), nn.SoftMax(2) },
      ["Squeeze (model.modules[2]): for N = 3"] = {
        { "N", 2 },
        nn.TemporalConvolution(2, 4, 3),
        nn.Squeeze(),
        nn.Max(1),
      },
    }) do
      assert.error_matches(function()
        onnx.export(chain(unpack(case, 2)), case[1], path)
      end, "cannot convert nn." .. name, 1, true)
    end
  end)

  it("takes a model that treats a sample like a batch of one", function()
    local words = chain(nn.Squeeze(), nn.LookupTable(5, 3), nn.Sum(1, 2), nn.SoftMax())
    onnx.export(words, { "N", 1, 4 }, path)
    assert.matches("Softmax", files.read(path))
  end)

  it("names each layer that it cannot convert, and its place", function()
    local patched = nn.Tanh()
    patched.updateOutput = nn.Sigmoid.updateOutput
    local model = chain(nn.Linear(2, 2), chain(nn.MaskedSelect()), patched)

    assert.has_error(function()
      onnx.export(model, { 1, 2 }, path)
    end, "cannot convert nn.MaskedSelect (model.modules[2].modules[1]), nn.Tanh (model.modules[3])")
    assert.is_nil(io.open(path))
  end)
end)
