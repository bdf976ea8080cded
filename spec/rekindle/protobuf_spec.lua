local protobuf = require("rekindle.protobuf")
local torch = require("torch")

local Inner = protobuf.message("Inner", { id = { 1, "int" } })
local Outer = protobuf.message("Outer", {
  name = { 2, "string" },
  inner = { 3, Inner },
  list = { 4, "int", repeated = true, packed = true },
  floats = { 5, "float", repeated = true, tensor = true },
  data = { 6, "bytes" },
  flag = { 7, "bool" },
  ratio = { 8, "double" },
  many = { 300, Inner, repeated = true },
})

describe("rekindle.protobuf", function()
  it("writes the wire format", function()
    assert.equal("\8\150\1", protobuf.encode(Inner, { id = 150 }))
    assert.equal(
      "\26\2\8\0\34\3\3\142\2",
      protobuf.encode(Outer, { inner = { id = 0 }, list = { 3, 270 } })
    )
  end)

  it("reads back every kind of field, with large ones as tensors", function()
    local path, floats = os.tmpname(), torch.FloatTensor({ 1.5, -2 })
    finally(function()
      os.remove(path)
    end)
    local plain =
      { name = "a\0b", list = { -1, 2 ^ 53 }, flag = false, ratio = 0.1, many = { {}, { id = 2 } } }
    protobuf.save(Outer, { floats = floats, data = floats, inner = {} }, path)

    local read = protobuf.decode(Outer, protobuf.encode(Outer, plain))
    assert.equal(0, read.floats:dim())
    read.floats = nil
    assert.same(plain, read)
    read = protobuf.load(Outer, path)
    assert.same({ 1.5, -2 }, read.floats:totable())
    assert.same({ 0, 0, 192, 63, 0, 0, 0, 192 }, read.data:totable())
  end)

  it("skips fields that the schema lacks", function()
    assert.same({ id = 7 }, protobuf.decode(Inner, "\18\2hi\8\7"))
  end)

  it("names a field that cannot hold its value", function()
    for wanted, message in pairs({
      ["Inner.id cannot hold the number 1.5"] = { inner = { id = 1.5 } },
      ["Outer has no field nmae"] = { nmae = "x" },
      ["Outer.floats cannot hold a torch.DoubleTensor"] = { floats = torch.DoubleTensor(2) },
      ["Outer.data cannot hold"] = { data = torch.FloatTensor(2, 3):t() },
    }) do
      assert.matches(wanted, select(2, pcall(protobuf.encode, Outer, message)), 1, true)
    end
  end)

  it("refuses a truncated message", function()
    assert.matches("not a whole Outer", select(2, pcall(protobuf.decode, Outer, "\18\9abc")))
  end)
end)
