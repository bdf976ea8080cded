local files = require("spec.support.files")
local optim = require("optim")

local function read(path)
  local file = assert(io.open(path))
  local text = file:read("*a")
  file:close()
  return text
end

describe("optim.Logger", function()
  local folder, path, logger
  before_each(function()
    folder = os.tmpname()
    os.remove(folder)
    path = folder .. '/it\'s "$(a)" log'
    logger = optim.Logger(path)
  end)

  after_each(function()
    logger.file:close()
    os.remove(path)
    os.remove(path .. ".svg")
    assert(os.remove(folder))
  end)

  it("writes named columns into a folder that it makes", function()
    logger:setNames({ "loss", "note" })
    logger:add({ 0.5, "a\tb\nc" })
    logger:add({ note = "only" })
    assert.equal("loss\tnote\t\n 5.0000e-01\ta b c\t\n\tonly\t\n", read(path))
  end)

  it("takes its columns from the first row's keys, in order", function()
    logger:add({ c = 3, a = 1, b = 2 })
    assert.equal("a\tb\tc\t\n 1.0000e+00\t 2.0000e+00\t 3.0000e+00\t\n", read(path))
    assert.same({ 2 }, logger.symbols.b)
  end)

  it("writes nothing of a row that it refuses", function()
    logger:setNames({ "loss" })
    assert.error_matches(function()
      logger:add({ 1, lost = 2 })
    end, 'no column "lost"')
    assert.error_matches(function()
      logger:add({ {} })
    end, "only numbers and strings")
    assert.equal("loss\t\n", read(path))
  end)

  it("writes no text that a spreadsheet takes for a formula", function()
    logger:setNames({ "=1+1", "@a", "-" }):add({ " +b", '"=2"', "-1.5" })
    assert.equal("'=1+1\t'@a\t'-\t\n' +b\t'\"=2\"\t-1.5\t\n", read(path))
  end)

  it("reports a full disk after many rows, and keeps only whole ones", function()
    local code = [[local logger = require("optim").Logger(%q)
      for i = 1, 5000 do logger:add({ loss = 1 }) end]]
    local command = "trap '' XFSZ; ulimit -f 20; /proc/$PPID/exe -e %s"
    assert.matches("File too large", files.shell(command, code:format(path)))
    assert.equal("loss\t\n", (read(path):gsub(" 1%.0000e%+00\t\n", "")))
  end)

  it("says why it cannot open a file", function()
    assert.error_matches(function()
      optim.Logger(folder)
    end, "cannot write .*directory")
  end)

  it("plots the columns asked for, in their styles", function()
    logger:setNames({ "train", "test" }):style({ test = "+" })
    logger:add({ 1, 2 })
    logger:add({ 2, 3 })
    local picture = read(logger:plot("test"))
    assert.matches(">test<", picture)
    assert.not_matches(">train<", picture)
    assert.not_matches("%dL%d", picture)
    assert.matches("%dL%d", read(logger:plot()))
  end)
end)
