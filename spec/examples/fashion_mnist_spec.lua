local files = require("spec.support.files")
local paths = require("paths")
local quote = require("pl.utils").quote_arg
local shell = require("spec.support.shell")

-- 32 images of 4x4, black and white by turns.
local IMAGES = "\0\0\8\3\0\0\0\32\0\0\0\4\0\0\0\4" .. (("\0"):rep(16) .. ("\255"):rep(16)):rep(16)
local LABELS = "\0\0\8\1\0\0\0\32" .. ("\0\1"):rep(16)

describe("examples/fashion_mnist.lua", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
    for _, part in ipairs({ "train", "t10k" }) do
      files.write(("%s/%s-images-idx3-ubyte"):format(folder, part), IMAGES)
      files.write(("%s/%s-labels-idx1-ubyte"):format(folder, part), LABELS)
    end
  end)

  local function learns(words, environment)
    local script = paths.concat("examples/fashion_mnist.lua")
    local command = quote({ script, "--data", folder, "--out", folder })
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
