local files = require("spec.support.files")

local DECLARE = [[
  local cmd = torch.CmdLine()
  cmd:text("Options")
  cmd:argument("-data", "a folder")
  cmd:option("-rate", 0.1, "the step")
  cmd:option("--name", "none")
  cmd:option("-shuffle", true, "each epoch")
]]

local function declared()
  return assert(loadstring(DECLARE .. "return cmd"))()
end

describe("torch.CmdLine", function()
  it("gives each value the type of its default, and flips a boolean", function()
    local params = declared():parse({ "--name", "7", "here", "-rate", "-1e2", "-shuffle" })
    assert.same({ data = "here", name = "7", rate = -100, shuffle = false }, params)
  end)

  it("prints its help and exits", function()
    local expected = [=[
Usage: train.lua [options] <data>
Options
  <data>   a folder
  -rate    the step [0.1]
  --name   [none]
  -shuffle each epoch [true]
[0]]=]
    assert.equal(expected, files.run(DECLARE .. "cmd:parse{ [0] = 'train.lua', '-help' }"))
  end)

  it("exits with status 1 and the cause on a mistake", function()
    for words, cause in pairs({
      ["'a', '-rate', 'fast'"] = "option %-rate %(should be number%): fast",
      ["'a', '-rate'"] = "missing argument for option %-rate",
      ["'a', '-rat'"] = "invalid argument: %-rat",
      [""] = "<data> is missing",
    }) do
      assert.matches(cause .. ".*Usage.*%[1%]$", files.run(DECLARE .. "cmd:parse{" .. words .. "}"))
    end
  end)

  it("names an experiment after what differs from the defaults", function()
    local cmd = declared()
    local params = cmd:parse({ "here", "-shuffle", "-rate", "2", "--name", "x" })
    assert.equal("run,data=here,rate=2,shuffle=f", cmd:string("run", params, { name = true }))
    assert.equal("run", cmd:string("run", cmd:default()))
  end)

  it("copies print to a log, with the time, and silences the screen", function()
    local path = os.tmpname()
    local code = "cmd:silent() cmd:addTime('50%%', 'now') cmd:log(%q, { a = 1 }) print('x', nil)"
    assert.equal("[0]", files.run(DECLARE .. code:format(path)))
    assert.matches("now%[50%%%]:  a 1\n.*now%[50%%%]:  x nil\n$", files.read(path))
    os.remove(path)
  end)
end)
