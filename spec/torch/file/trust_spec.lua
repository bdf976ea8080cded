local files = require("spec.support.files")
local nn = require("nn")
local torch = require("torch")

local refuses = files.refuses

local function counter(count)
  local function step()
    count = count + 1
    return count
  end
  return {
    step = step,
    peek = function()
      return count
    end,
  }
end

describe("a stored function", function()
  local folder, path, copy
  files.scratch(function(new)
    folder, path, copy = new, new .. "/theirs.t7", new .. "/copy.t7"
  end)

  local function assert_inert(fn)
    refuses("theirs.t7", fn)
    refuses("{trust = true}", fn)
  end

  ---Runs code as a user whose configuration folder is `config`.
  local function run_as(config, code)
    local command = "XDG_CONFIG_HOME=%s /proc/$PPID/exe -e %s"
    return files.shell(command, folder .. "/" .. config, ("path = %q %s"):format(path, code))
  end

  local SAVE = "torch.save(path, function() return 'ran' end) "
  local CALL = "io.write(select(2, pcall(torch.load(path))))"

  for _, format in ipairs({ "binary", "ascii" }) do
    it("from elsewhere is inert until it is trusted, in " .. format, function()
      files.write(path, torch.serialize(counter(5), format))
      assert_inert(torch.load(path).step)
      assert.equal(6, torch.load(path, { trust = true }).step())
    end)

    it("that this user saved runs, in " .. format, function()
      torch.save(path, counter(5), format)
      local loaded = torch.load(path)
      assert.same({ 6, 6 }, { loaded.step(), loaded.peek() })
      assert_inert(torch.load(path, { trust = false }).step)
      refuses("safe mode", torch.load, path, { safe = true, trust = true })
    end)
  end

  it("is inert through a DiskFile and a PipeFile", function()
    files.write(path, torch.serialize(counter(5), "ascii"))
    assert_inert(torch.DiskFile(path):readObject().step)
    assert_inert(torch.PipeFile("cat " .. path):readObject().step)
    assert.equal(6, torch.DiskFile(path):trust():readObject().step())
  end)

  it("that this user wrote to a DiskFile runs, in each object", function()
    local file = torch.DiskFile(path, "w"):binary()
    file:writeInt(2)
    file:writeObject(counter(1))
    file:writeObject(counter(10))
    file:close()
    file = torch.DiskFile(path):binary()
    assert.same(
      { 2, 2, 11 },
      { file:readInt(), file:readObject().step(), file:readObject().step() }
    )
    file:close()
  end)

  it("is inert once anything in its object has changed", function()
    local file, word = torch.DiskFile(path, "w"), "upvalue"
    file:writeObject({
      "before",
      function()
        return word .. "constant"
      end,
      "after",
    })
    file:close()
    local bytes = files.read(path)
    assert.equal("upvalueconstant", torch.load(path)[2]())
    for _, part in ipairs({ "before", "upvalue", "constant", "after" }) do
      files.write(path, (bytes:gsub(part, part:upper())))
      assert_inert(torch.load(path)[2])
    end
  end)

  it("stays inert when it is cloned, serialized, saved or sent to a thread", function()
    local layer = nn.Identity()
    layer.updateOutput = counter(5).step
    files.write(path, torch.serialize(layer))
    local loaded = torch.load(path)
    torch.save(copy, { loaded, counter(1) })
    local saved, scheme = torch.load(copy), require("threads.serialize")
    assert.equal(2, saved[2].step())
    for _, again in ipairs({
      saved[1],
      loaded:clone(),
      torch.deserialize(torch.serialize(loaded)),
      scheme.load(scheme.save(loaded)),
    }) do
      assert_inert(again.updateOutput)
    end
  end)

  it("keeps its bytecode and shared upvalues while it is inert", function()
    local function factorial(n)
      return n == 0 and 1 or n * factorial(n - 1)
    end
    files.write(path, torch.serialize({ counter(5), factorial }))
    torch.save(copy, torch.load(path))
    local loaded = torch.load(copy, { trust = true })
    assert.same({ 6, 6, 24 }, { loaded[1].step(), loaded[1].peek(), loaded[2](4) })
  end)

  it("of an older Lua still takes the place of the class's method", function()
    local layer = nn.Linear(2, 2)
    layer.accGradParameters = function() end
    files.write(path, (torch.serialize(layer):gsub("\27LJ\2", "\27LJ\1")))
    for _, options in ipairs({ {}, { trust = true } }) do
      local loaded, x = torch.load(path, options), torch.ones(2)
      loaded:forward(x)
      refuses("another version of Lua", loaded.backward, loaded, x, x)
    end
  end)

  it("runs in a later process of the same user only", function()
    assert.equal("", run_as("mine", SAVE))
    assert.equal(
      "700\n600\n",
      files.shell("cd %s && stat -c %%a rekindle rekindle/*", folder .. "/mine")
    )
    assert.equal("ran", run_as("mine", CALL))
    assert.matches("not trusted", run_as("other", CALL))
    assert.equal("mine\ntheirs.t7\n", files.shell("ls %s", folder))
  end)

  it("is not trusted by a key that others can read", function()
    run_as("mine", SAVE)
    files.shell("chmod 644 %s", folder .. "/mine/rekindle/key")
    assert.matches("not trusted", run_as("mine", CALL))
    assert.matches("mode 600", run_as("mine", SAVE))
  end)

  it("runs in the process that saved it, where no key can be kept", function()
    files.write(folder .. "/file", "")
    assert.matches("^Warning: cannot use the key .*ran$", run_as("file", SAVE .. CALL))
    assert.matches("not trusted", run_as("file", CALL))
  end)

  it("has one key when several processes first save at once", function()
    local save = "torch.save(os.getenv('N'), function() end)"
    local command = "cd %s; export XDG_CONFIG_HOME=$PWD/mine; "
      .. "for N in 1 2 3 4; do N=$N /proc/$PPID/exe -e %s & done; wait"
    assert.equal("", files.shell(command, folder, save))
    assert.equal(
      "",
      run_as("mine", ("for n = 1, 4 do torch.load(%q .. n)() end"):format(folder .. "/"))
    )
  end)
end)
