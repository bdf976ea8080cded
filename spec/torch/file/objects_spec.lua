local files = require("spec.support.files")
local torch = require("torch")

local refuses = files.refuses

local classes = {}
torch.class("SavedFields", nil, classes)
local Box = torch.class("SavedBox", nil, classes)
Box.__version = 3

function Box:write(file)
  file:writeObject(self.content)
end

function Box:read(file, version)
  self.content, self.version = file:readObject(), version
end

local function copy(value)
  return torch.deserialize(torch.serialize(value))
end

---An ASCII file, with | for each line end.
local function ascii(text)
  return (text:gsub("|", "\n"))
end

local function float_tensor(header, storage)
  storage = storage or "4|2|3|V 1|18|torch.FloatStorage|6|1 2 3 4 5 6|"
  return ascii("4|1|3|V 1|17|torch.FloatTensor|" .. header .. storage)
end

describe("serialization", function()
  it("lays a tensor out as Torch7 does", function()
    local tensor = torch.FloatTensor({ { 1, 2, 3 }, { 4, 5, 6 } })
    assert.equal(float_tensor("2|2 3|3 1|1|"), torch.serialize(tensor, "ascii"))
  end)

  it("keeps the values of every element type in every format", function()
    for element in ("Byte Char Short Int Long Half Float Double"):gmatch("%a+") do
      for _, format in ipairs({ "binary", "ascii", "b32" }) do
        local bytes = torch.serialize(torch[element .. "Tensor"]({ 10, 13, 0 }), format)
        local loaded = torch.deserialize(bytes, format)
        assert.equal("torch." .. element .. "Tensor", loaded:type())
        assert.same({ 10, 13, 0 }, loaded:double():totable())
      end
    end
  end)

  it("keeps shared storage, strides and cycles", function()
    local matrix = torch.range(1, 6):view(2, 3)
    local graph = { matrix, matrix:t()[2], matrix:storage() }
    graph[graph] = graph
    local loaded = copy(graph)
    loaded[2]:zero()
    assert.same({ 1, 0, 3, 4, 0, 6 }, loaded[3]:totable())
    assert.same({ { 1, 0, 3 }, { 4, 0, 6 } }, loaded[1]:totable())
    assert.equal(loaded, loaded[loaded])
  end)

  it("writes keys in order, so that a value always has the same bytes", function()
    local value = { b = 0, a = 0, [2] = 0, [-1] = 0, [true] = 0, [{}] = 8, [{}] = 7 }
    local expected = "3|1|7|1|-1|1|0|1|2|1|0|2|1|a|1|0|2|1|b|1|0|5|1|1|0|3|2|0|1|7|3|3|0|1|8|"
    assert.equal(ascii(expected), torch.serialize(value, "ascii"))
  end)

  it("gives a class's read method the version that was saved, or 0 for none", function()
    assert.equal(3, copy(classes.SavedBox()).version)
    local old = torch.deserialize(ascii("4|1|8|SavedBox|1|5|"))
    assert.same({ 0, 5 }, { old.version, old.content })
  end)

  it("goes deeper than any stack, through read and write methods too", function()
    local chain
    for _ = 1, 30000 do
      local box = classes.SavedBox()
      box.content, chain = { chain }, box
    end
    local length = 0
    chain = copy(chain)
    while chain do
      chain, length = chain.content[1], length + 1
    end
    assert.equal(30000, length)
  end)

  it("keeps the upvalues that closures share", function()
    local count = 5
    local function increase()
      count = count + 1
    end
    local function get()
      return count
    end
    local loaded = copy({ increase, get })
    loaded[1]()
    assert.same({ 6, 5 }, { loaded[2](), get() })
  end)

  it("keeps another Lua's bytecode as an inert function, and loads the rest", function()
    local loaded = torch.deserialize(ascii("3|1|2|1|1|8|2|5|\27LuaQ|3|3|0|1|2|1|7|"))
    assert.equal(7, loaded[2])
    refuses("another version of Lua", loaded[1])
    assert.matches("\27LuaQ", torch.serialize(loaded))
  end)

  it("refuses functions of any age in safe mode", function()
    for _, tag in ipairs({ "6|", "7|1|", "8|1|" }) do
      local bytes = ascii(tag .. "8|return 4|3|2|0|")
      assert.equal(4, torch.deserialize(bytes)())
      refuses("safe mode", torch.deserialize, bytes, { safe = true })
    end
    assert.same({ 1 }, torch.deserialize(torch.serialize({ 1 }), { safe = true }))
    refuses("'save' is not an option", torch.deserialize, "", { save = true })
  end)

  it("says where an unwritable object is", function()
    refuses("Unwritable object <function> at <?>.list.2", torch.serialize, { list = { 1, next } })
  end)

  it("drops an unwritable field of a plain class, with a warning", function()
    local output = files.run([[torch.class("A") local a = A() a.f, a.n = next, 1
      a = torch.deserialize(torch.serialize(a)) io.write(tostring(a.f), a.n)]])
    assert.matches("cannot write object field <f> of <A>.*nil1%[0%]", output)
  end)

  it("writes what a hook gives in the place of an object", function()
    local file, tensor = torch.MemoryFile(), torch.ones(2)
    file:writeObject({ tensor, tensor }, nil, function(object)
      return torch.isTensor(object) and object:float() or object
    end)
    local loaded = file:seek(1):readObject()
    assert.equal("torch.FloatTensor", loaded[1]:type())
    assert.is_true(rawequal(loaded[1], loaded[2]))
  end)

  it("remembers objects from call to call, unless references are off", function()
    for referenced, second in pairs({ [true] = 1, [false] = 2 }) do
      local file, list = torch.MemoryFile():referenced(referenced), { 1 }
      file:writeObject(list)
      list[1] = 2
      file:writeObject(list)
      assert.same({ { 1 }, { second } }, { file:seek(1):readObject(), file:readObject() })
    end
  end)

  it("refuses a cycle when references are off", function()
    local file, loop = torch.MemoryFile():referenced(false), {}
    loop.next = loop
    refuses("cycle at <?>.next", file.writeObject, file, loop)
  end)

  it("loads GPU tensors as host ones where there is no cutorch", function()
    local bytes = ascii(
      "4|1|3|V 1|11|SavedFields|3|2|2|2|5|_type|2|16|torch.CudaTensor|2|1|x|"
        .. "4|3|3|V 1|20|torch.CudaLongTensor|1|1|1|1|4|4|3|V 1|21|torch.CudaLongStorage|1|9|"
    )
    local code = "torch.class('SavedFields') local o = torch.deserialize(%q) "
      .. "io.write(o._type, ' ', o.x:type(), ' ', o.x[1])"
    assert.equal("torch.FloatTensor torch.LongTensor 9[0]", files.run(code:format(bytes)))
  end)

  it("refuses a file that is cut at any byte", function()
    local value = { "text", true, torch.range(1, 3), 3.25 }
    for _, format in ipairs({ "binary", "ascii" }) do
      local bytes = torch.serialize(value, format)
      for length = 0, #bytes - 1 do
        refuses("ends early", torch.deserialize, bytes:sub(1, length), format)
      end
    end
  end)

  it("does not believe a length", function()
    local huge = "4|2|3|V 1|18|torch.FloatStorage|1000000000000000|1 2|"
    refuses("after 2 of 1000000000000000", torch.deserialize, float_tensor("1|2|1|1|", huge))
    refuses("ends early", torch.deserialize, ascii("2|2000000000|a|"))
    refuses("negative", torch.deserialize, ascii("3|1|-1|"))
  end)

  it("refuses a tensor that does not fit its storage", function()
    for _, header in ipairs({
      "1|7|1|1|",
      "1|6|1|2|",
      "1|1|1|0|",
      "1|2|-1|3|",
      "1|3|9223372036854775807|1|",
    }) do
      refuses("a tensor is damaged", torch.deserialize, float_tensor(header))
    end
    refuses("has no storage", torch.deserialize, float_tensor("1|2|1|1|", "0|"))
    refuses("its storage is the number 1", torch.deserialize, float_tensor("1|2|1|1|", "1|1|"))
    local ints = "4|2|3|V 1|16|torch.IntStorage|2|1 2|"
    refuses("a tensor is damaged", torch.deserialize, float_tensor("1|2|1|1|", ints))
  end)

  it("refuses to write a tensor whose storage has been shrunk", function()
    local tensor = torch.ones(4)
    tensor:storage():resize(2)
    refuses("cannot write", torch.serialize, tensor)
  end)

  it("reads ASCII that an editor gave CR LF and a byte order mark", function()
    local value = { "two\nlines", "", 1.5 }
    local bytes = "\239\187\191" .. torch.serialize(value, "ascii"):gsub("\n", "\r\n")
    assert.same(value, torch.deserialize(bytes, "ascii"))
  end)

  it("tells ASCII and the byte order by itself, and suggests 32-bit longs", function()
    assert.equal(2.5, torch.deserialize(torch.serialize(2.5, "ascii")))
    assert.equal("a", torch.deserialize("\0\0\0\2\0\0\0\1a"))
    refuses("'b32'", torch.deserialize, torch.serialize(torch.ones(9), "b32"))
  end)

  it("goes through a storage of the same bytes", function()
    local storage = torch.serializeToStorage({ "x" })
    assert.equal(torch.serialize({ "x" }), storage:string())
    assert.same({ "x" }, torch.deserializeFromStorage(storage))
  end)
end)
