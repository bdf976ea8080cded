local files = require("spec.support.files")
local paths = require("paths")
local shell = require("spec.support.shell")

-- 32 images of 4x4, black and white by turns.
local IMAGES = "\0\0\8\3\0\0\0\32\0\0\0\4\0\0\0\4" .. (("\0"):rep(16) .. ("\255"):rep(16)):rep(16)
local LABELS = "\0\0\8\1\0\0\0\32" .. ("\0\1"):rep(16)

describe("examples/fashion_mnist.lua", function()
  local folder

  before_each(function()
    folder = shell.folder({
      ["train-images-idx3-ubyte"] = IMAGES,
      ["train-labels-idx1-ubyte"] = LABELS,
      ["t10k-images-idx3-ubyte"] = IMAGES,
      ["t10k-labels-idx1-ubyte"] = LABELS,
    })
  end)
  after_each(function()
    files.remove_folder(folder)
  end)

  local function learns(words, environment)
    local script = paths.concat("examples/fashion_mnist.lua")
    local command = require("pl.utils").quote_arg({ script, "--data", folder, "--out", folder })
    local output, status = shell.run(command .. " --batch 4 " .. words, {}, environment)
    assert.equal(0, status, output)
    assert.matches("test accuracy 100.00%%", output)
  end

  it("learns any MNIST-format set, and leaves its model and drawings", function()
    learns("")
    for _, ending in ipairs({ "t7", "dot", "svg" }) do
      assert.is_true(paths.filep(folder .. "/fashion_mnist." .. ending))
    end
  end)

  it("reads gzipped files", function()
    assert.equal("", files.shell("gzip %s/*", folder))
    learns("")
  end)

  it("learns on the test device", function()
    learns("--cuda", shell.test_device)
  end)
end)
