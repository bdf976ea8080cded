local files = require("spec.support.files")
local safetensors = require("safetensors")
local torch = require("torch")

describe("safetensors.load of shards", function()
  local FIRST, SECOND = "m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"
  local folder

  files.scratch(function(scratch)
    folder = scratch
    safetensors.save(folder .. "/" .. FIRST, { a = torch.Tensor({ 1, 2 }) }, { format = "pt" })
    safetensors.save(folder .. "/" .. SECOND, { a = torch.Tensor({ 9 }), b = torch.Tensor({ 3 }) })
  end)

  local function index(home_of_b)
    local path = folder .. "/m.safetensors.index.json"
    files.write(path, ('{\n "weight_map": {"a": "%s", "b": "%s"}}'):format(FIRST, home_of_b))
    return path
  end

  it("takes each tensor from the shard that the index names", function()
    for _, path in ipairs({ index(SECOND), folder }) do
      local tensors, metadata = safetensors.load(path)
      assert.same({ { 1, 2 }, { 3 } }, { tensors.a:totable(), tensors.b:totable() })
      assert.same({ format = "pt" }, metadata)
    end
  end)

  it("takes a folder's one model, but never a part of one", function()
    files.refuses("but no .safetensors.index.json", safetensors.load, folder)
    safetensors.save(folder .. "/model.safetensors", { c = torch.Tensor({ 4 }) })
    assert.equal(4, safetensors.load(folder).c[1])
  end)

  it("names a shard that is missing, or that lacks a tensor", function()
    files.refuses("its shard gone is missing", safetensors.load, index("gone"))
    files.refuses(FIRST .. " lacks 'b'", safetensors.load, index(FIRST))
  end)

  it("stays inside the folder", function()
    local back_in = "../" .. folder:match("[^/]*$") .. "/" .. SECOND
    for _, name in ipairs({ back_in, folder .. "/" .. SECOND, "" }) do
      files.refuses("inside the index's folder", safetensors.load, index(name))
    end
  end)

  it("says that other JSON is no index", function()
    files.write(folder .. "/config.json", '{"layers": 12}')
    files.refuses("nor an index of shards", safetensors.load, folder .. "/config.json")
  end)
end)
