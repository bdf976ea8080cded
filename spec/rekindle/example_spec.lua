local files = require("spec.support.files")
local paths = require("paths")
local shell = require("spec.support.shell")

describe("examples/fashion_mnist.lua", function()
  it("learns any MNIST-format set, and leaves its model and drawings", function()
    local images = "\0\0\8\3\0\0\0\32\0\0\0\4\0\0\0\4"
      .. (("\0"):rep(16) .. ("\255"):rep(16)):rep(16)
    local labels = "\0\0\8\1\0\0\0\32" .. ("\0\1"):rep(16)
    local folder = shell.folder({
      ["train-images-idx3-ubyte"] = images,
      ["train-labels-idx1-ubyte"] = labels,
      ["t10k-images-idx3-ubyte"] = images,
      ["t10k-labels-idx1-ubyte"] = labels,
    })
    local command = "%s examples/fashion_mnist.lua --data %s --out %s --batch 4"
    assert.matches("test accuracy 100.00%%", files.shell(command, shell.th, folder, folder))
    for _, ending in ipairs({ "t7", "dot", "svg" }) do
      assert.is_true(paths.filep(folder .. "/fashion_mnist." .. ending))
    end
    files.remove_folder(folder)
  end)
end)
