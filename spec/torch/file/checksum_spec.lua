local bit = require("bit")
local files = require("spec.support.files")
local torch = require("torch")

local refuses = files.refuses

local function flipped(bytes, position, mask)
  local byte = string.char(bit.bxor(bytes:byte(position), mask))
  return bytes:sub(1, position - 1) .. byte .. bytes:sub(position + 1)
end

describe("the checksum of a saved file", function()
  local path
  files.scratch(function(folder)
    path = folder .. "/run.t7"
  end)

  for _, format in ipairs({ "binary", "ascii" }) do
    it("leaves no flipped bit to change a value, in " .. format, function()
      local value = { w = torch.FloatTensor({ 1, 2 }), on = true }
      torch.save(path, value, format)
      local bytes, file = files.read(path), assert(io.open(path, "r+b"))
      for flip = 0, 8 * #bytes - 1 do
        file:seek("set")
        file:write(flipped(bytes, math.floor(flip / 8) + 1, 2 ^ (flip % 8)))
        file:flush()
        local ok, loaded = pcall(torch.load, path)
        if ok then assert.equal(torch.serialize(value), torch.serialize(loaded)) end
      end
      file:close()
    end)
  end

  it("covers every piece of a large tensor, also for a DiskFile", function()
    torch.save(path, torch.ByteTensor(3e6):fill(1))
    assert.equal(3e6, torch.load(path):sum())
    local bytes = files.read(path)
    for _, position in ipairs({ 200, 2 ^ 20 + 1, 3e6 }) do
      files.write(path, flipped(bytes, position, 2))
      refuses("run.t7>: it is damaged", torch.load, path)
      local file = torch.DiskFile(path):binary()
      refuses("checksum", file.readObject, file)
      file:close()
    end
  end)

  it("is checked before trusted bytecode is loaded", function()
    torch.save(path, function() end)
    local bytes = files.read(path)
    files.write(path, flipped(bytes, bytes:find("\27LJ") + 5, 0x40))
    refuses("it is damaged", torch.load, path, { trust = true })
  end)

  it("is missed when the file is cut anywhere", function()
    torch.save(path, { 1 })
    local bytes = files.read(path)
    for length = 0, #bytes - 1 do
      files.write(path, bytes:sub(1, length))
      assert.has_error(function()
        torch.load(path)
      end)
    end
  end)

  it("follows an object that reads without it", function()
    local value = { 1 }
    value.itself = value
    torch.save(path, value)
    local loaded = torch.deserialize((files.read(path):gsub("#checksum.*", "")))
    assert.equal(1, loaded.itself[1])
  end)

  it("is right for a class that seeks and reads text", function()
    local Patched = torch.class("ChecksumSpecPatched", nil, {})
    function Patched.write(_, file)
      local start = file:position()
      file:writeInt(0)
      file:writeString("line\n")
      file:seek(start):writeInt(7)
      file:seekEnd()
    end
    function Patched:read(file)
      self.count, self.line = file:readInt(), file:readString("*l")
    end
    torch.save(path, { torch.setmetatable({}, "ChecksumSpecPatched"), "after" })
    local loaded = torch.load(path)
    assert.same({ 7, "line", "after" }, { loaded[1].count, loaded[1].line, loaded[2] })
  end)

  it("is passed over, and checked, between files that were joined", function()
    torch.save(path, { "one" })
    local bytes = files.read(path)
    files.write(path, bytes .. bytes:gsub("one", "two") .. bytes)
    local file = torch.DiskFile(path):binary():referenced(false)
    assert.same({ "one" }, file:readObject())
    refuses("damaged", file.readObject, file)
    file:close()
  end)

  it("lets a script change the file in place and add to it", function()
    torch.save(path, { "one" })
    local file = torch.DiskFile(path, "rw"):binary()
    file:seek((files.read(path):find("one"))):writeString("two")
    file:seekEnd():writeObject("more")
    file:close()
    file = torch.DiskFile(path, "r", true):binary()
    assert.same({ { "two" }, "more" }, { file:readObject(), file:readObject(), file:readObject() })
    file:close()
  end)

  it("says how to keep an edit of an ASCII file", function()
    torch.save(path, { 15 }, "ascii")
    local edited = files.read(path):gsub("\n15\n", "\n250\n")
    files.write(path, edited)
    refuses("delete its last line", torch.load, path)
    files.write(path, (edited:gsub("[^\n]*\n$", "")))
    assert.same({ 250 }, torch.load(path))
  end)
end)
