local paths = require("paths")
local shell = require("spec.support.shell")
local start = require("spec.support.terminal")

describe("the interactive session", function()
  local folder, session

  before_each(function()
    folder = shell.folder({ ["data/labels.txt"] = "" })
    session = start(folder)
    session:expect("th> $")
  end)

  after_each(function()
    session:close()
    paths.rmall(folder, "yes")
  end)

  it("prints a value and the time, or only the time after a semicolon", function()
    assert.matches("^42\n%[%d%.%d+s%]\n", session:enter("6 * 7"))
    assert.matches("^%[%d%.%d+s%]\n", session:enter("_LAST + 1;"))
    assert.matches("1 : 42\n  2 : 43\n", session:enter("_RESULTS"))
  end)

  it("asks for more until a statement is whole", function()
    assert.equal("..> ", session:enter("for i = 1, 2 do"))
    assert.matches("^10\n20\n", session:enter("print(i * 10) end"))
  end)

  it("goes on after an error", function()
    assert.matches("stdin:1: boom\nstack traceback", session:enter("error('boom')"))
    assert.matches("unexpected symbol", session:enter("x = )"))
    assert.matches("^2\n", session:enter("1 + 1"))
  end)

  it("edits the line", function()
    assert.matches("^123\n", session:enter("23\1" .. "1"))
  end)

  it("completes fields, methods and file names", function()
    assert.matches("^b\n", session:enter("paths.basen\t('a/b')"))
    session:enter("x = torch.Tensor(2, 3)")
    assert.matches("^6\n", session:enter("x:nElem\t()"))
    assert.matches("^data/labels.txt\n", session:enter("'da\tl\t'"))
  end)

  it("lists the choices when there are several", function()
    session:type("paths.iter\t")
    assert.matches("iterdirs +iterfiles", session:expect("iterfiles"))
  end)

  it("recalls lines of an earlier session", function()
    session:enter("1000 + 1")
    session:close()
    session = start(folder)
    session:expect("th> $")
    assert.matches("^1001\n", session:enter("\27[A"))
  end)

  it("stops a compiled loop at Ctrl-C, and keeps the variables", function()
    session:type(
      "kept = 7 local n = 0 while true do n = n + 1 if n == 1e6 then print(-n) end end\r"
    )
    session:expect("%-1000000")
    require("sys").sleep(0.05)
    session:type("\3")
    assert.matches("interrupted!", session:expect("th> $"))
    assert.matches("^7\n", session:enter("kept"))
  end)

  it("drops the line at Ctrl-C", function()
    session:type("nonsense(")
    session:expect("nonsense%(")
    require("sys").sleep(0.05)
    session:type("\3")
    session:expect("th> $")
    assert.matches("^5\n", session:enter("5"))
  end)

  it("runs shell commands and shows help", function()
    assert.matches("^labels.txt\n", session:enter("$ ls data"))
    assert.matches("paths.dirname%(path%)\nThe folder", session:enter("?paths.dirname"))
  end)

  it("ends well at Ctrl-D", function()
    session:type("\4")
    assert.matches("status 0", session:expect("status %d+"))
  end)
end)

describe("a script on a terminal", function()
  local function run(source)
    local folder = shell.folder({ ["main.lua"] = source })
    local terminal = start(folder, "main.lua")
    finally(function()
      terminal:close()
      paths.rmall(folder, "yes")
    end)
    return terminal
  end

  it("shows a progress bar with the rate and the time left, then the total", function()
    local terminal = run("for i = 1, 3 do xlua.progress(i, 3) sys.sleep(0.11) end")
    local output = terminal:expect("status 0")
    assert.matches("%[=+>%.+%] 2/3  [%d.]+/s  ETA %d+m?s", output)
    assert.matches("%[=+%] 3/3  [%d.]+/s  in %d+m?s[^\n]*\n", output)
  end)
end)
