local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local nn = require("nn")
local safetensors = require("safetensors")
local torch = require("torch")

local folder, path

local function framed(header, data)
  return string.char(#header % 256, math.floor(#header / 256), 0, 0, 0, 0, 0, 0) .. header .. data
end

local function entry(name, dtype, shape, offsets)
  return ('"%s":{"dtype":"%s","shape":%s,"data_offsets":%s}'):format(name, dtype, shape, offsets)
end

local function file_of(data, ...)
  return framed("{" .. table.concat({ ... }, ",") .. "}", data)
end

local function load(bytes)
  files.write(path, bytes)
  return safetensors.load(path)
end

describe("safetensors", function()
  before_each(function()
    folder = files.new_folder()
    path = folder .. "/model.safetensors"
  end)
  after_each(function()
    files.remove_folder(folder)
  end)

  for dtype, case in pairs({
    F64 = { "Double", "\0\0\0\0\0\0\248\63", { 1.5 } },
    F32 = { "Float", "\0\0\192\63\0\0\32\193", { 1.5, -10 } },
    F16 = { "Float", "\0\62\1\128\0\124", { 1.5, -2 ^ -24, math.huge } },
    BF16 = { "Float", "\192\63\33\193\128\255\1\0", { 1.5, -10.0625, -math.huge, 2 ^ -133 } },
    I64 = { "Long", "\254" .. ("\255"):rep(7), { -2 } },
    I32 = { "Int", "\254\255\255\255", { -2 } },
    I16 = { "Short", "\254\255", { -2 } },
    I8 = { "Char", "\254", { -2 } },
    U64 = { "Long", "\0\0\0\0\1\0\0\0", { 2 ^ 32 } },
    U32 = { "Long", "\254\255\255\255\3\0\0\0", { 2 ^ 32 - 2, 3 } },
    U16 = { "Int", "\254\255\3\0", { 65534, 3 } },
    U8 = { "Byte", "\254", { 254 } },
    BOOL = { "Byte", "\1\0", { 1, 0 } },
  }) do
    local element, data, values = unpack(case)
    it(("reads %s as %s"):format(dtype, element), function()
      local x =
        load(file_of(data, entry("x", dtype, "[" .. #values .. "]", "[0," .. #data .. "]"))).x
      assert.equal("torch." .. element .. "Tensor", x:type())
      assert.same(values, x:totable())
    end)
  end

  it("reads scalars, empty tensors, escaped names and entries in any order", function()
    local tensors, metadata = load(
      file_of(
        "\1\2\3\4\5",
        entry("caf\\u00e9", "U8", "[]", "[4,5]"),
        entry("none", "BF16", "[3,0]", "[4,4]"),
        entry("square", "U8", "[2,2]", "[0,4]")
      )
    )
    assert.same({ 5 }, tensors["café"]:totable())
    assert.same({ "torch.FloatTensor", 0 }, { tensors.none:type(), tensors.none:dim() })
    assert.same({ { 1, 2 }, { 3, 4 } }, tensors.square:totable())
    assert.same({}, metadata)
  end)

  it("writes the widest elements first, after a header padded to 8 bytes", function()
    local tensors = { a = torch.ByteTensor({ 7 }), b = torch.ShortTensor({ { 1, 2 } }) }
    safetensors.save(path, tensors, { format = "pt" })
    local members = entry("b", "I16", "[1,2]", "[0,4]") .. "," .. entry("a", "U8", "[1]", "[4,5]")
    local header = '{"__metadata__":{"format":"pt"},' .. members .. "}     "
    assert.equal(0, #header % 8)
    assert.equal(framed(header, "\1\0\2\0\7"), files.read(path))
  end)

  it("saves the elements of any view, in every type", function()
    for element in ("Byte Char Short Int Long Half Float Double"):gmatch("%a+") do
      local x = torch.range(1, 6):view(2, 3):type("torch." .. element .. "Tensor")
      local views = { whole = x, turned = x:t(), row = x[2], wide = x:narrow(2, 1, 1):expand(2, 3) }
      views['"odd"\n/é'] = x.new()
      safetensors.save(path, views, { ["k\0"] = "日本\\" })
      local loaded, metadata = safetensors.load(path)
      for name, view in pairs(views) do
        assert.same(view:double():totable(), loaded[name]:double():totable())
        assert.equal(element == "Half" and "torch.FloatTensor" or x:type(), loaded[name]:type())
      end
      assert.same({ ["k\0"] = "日本\\" }, metadata)
    end
  end)

  it("saves no tensors", function()
    safetensors.save(path, {})
    assert.same({ {}, {} }, { safetensors.load(path) })
  end)

  it("keeps the old file, and leaves no other, when a save is refused", function()
    local x = torch.ones(2)
    files.write(path, "old")
    files.refuses("'b' must be a tensor, but is number", safetensors.save, path, { a = x, b = 1 })
    files.refuses("name must be a string", safetensors.save, path, { x })
    files.refuses("must be UTF-8", safetensors.save, path, { ["caf\233"] = x })
    files.refuses("reserved", safetensors.save, path, { __metadata__ = x })
    files.refuses('metadata "epoch" must be a string', safetensors.save, path, {}, { epoch = 3 })
    files.refuses("pass its stateDict()", safetensors.save, path, nn.Linear(1, 1))
    assert.equal("old", files.read(path))
    assert.equal("model.safetensors\n", files.shell("ls -A %s", folder))
  end)

  it("reports a full disk", function()
    files.refuses("No space left", safetensors.save, "/dev/full", { x = torch.ones(2) })
  end)

  local a = entry("a", "U8", "[2]", "[0,2]")
  for cause, bytes in pairs({
    ["it is empty"] = "",
    ["a Git LFS pointer"] = "version https://git-lfs.github.com/spec/v1\n",
    ["a zip archive"] = "PK\3\4\0\0\8\8\0\0",
    ["use torch.load"] = torch.serialize({ 1 }),
    ["longer than 100 MB"] = "\255\255\255\255\0\0\0\0{}",
    ["cut off within its header"] = "\9\0\0\0\0\0\0\0{}",
    ["not JSON"] = framed('{"a":', ""),
    ["a zero byte"] = framed("{}\0{}", ""),
    ["'a' has no dtype"] = framed('{"a":null}', ""),
    ["metadata 'n' is not a string"] = framed('{"__metadata__":{"n":1}}', ""),
    ["unsupported dtype C64"] = file_of("", entry("a", "C64", "[0]", "[0,0]")),
    ["shape of 'a'"] = file_of("x", entry("a", "U8", "[-1,-1]", "[0,1]")),
    ["16 dimensions"] = file_of("x", entry("a", "U8", "[" .. ("1,"):rep(16) .. "1]", "[0,1]")),
    ["offsets of 'a'"] = file_of("x", entry("a", "U8", "[1]", "[1,0]")),
    ["takes 8 bytes, but its offsets span 4"] = file_of("abcd", entry("a", "F32", "[2]", "[0,4]")),
    ["its offsets span 0"] = file_of("", entry("a", "U8", "[4294967296,4294967296]", "[0,0]")),
    ["cut off: 'a' ends at offset 2"] = file_of("x", a),
    ["'b' overlaps 'a'"] = file_of("xyz", a, entry("b", "U8", "[2]", "[1,3]")),
    ["the 1 bytes before 'b'"] = file_of("wxyz", a, entry("b", "U8", "[1]", "[3,4]")),
    ["the 2 bytes before 'a'"] = file_of("wxyz", a, entry("a", "U8", "[2]", "[2,4]")),
    ["its last 3 bytes"] = file_of("xy123", a),
    ["too large for a LongTensor"] = file_of(("\255"):rep(8), entry("a", "U64", "[1]", "[0,8]")),
  }) do
    it("names the file and says: " .. cause, function()
      files.refuses(cause, load, bytes)
      files.refuses(path, load, bytes)
    end)
  end

  it("refuses a file that is cut off anywhere", function()
    local bytes = file_of("xy", a)
    for length = 0, #bytes - 1 do
      files.refuses("cannot read <" .. path .. ">: ", load, bytes:sub(1, length))
    end
  end)

  it("is named by torch.load", function()
    safetensors.save(path, { x = torch.ones(1) })
    files.refuses("use safetensors.load", torch.load, path)
  end)

  gpu.describe("from a GPU", function()
    it("saves what the host would", function()
      local x = torch.range(1, 6):view(2, 3)
      safetensors.save(path, { x = x:float(), t = x:t(), n = x:long() })
      local expected = files.read(path)
      safetensors.save(path, { x = x:cuda(), t = x:cudaDouble():t(), n = x:cudaLong() })
      assert.equal(expected, files.read(path))
    end)
  end)
end)
