local autograd = require("autograd")
local cjson = require("cjson")
local files = require("spec.support.files")
local nn = require("nn")
local paths = require("paths")
local torch = require("torch")

local function network()
  return nn.Sequential():add(nn.Linear(2, 3)):add(nn.Tanh())
end

describe("the file of saveDot", function()
  local folder

  files.scratch(function(made)
    folder = made
  end)

  it("has the format of its extension, and is DOT under any other", function()
    local starts = {
      ["net.svg"] = "<?xml",
      ["net.PNG"] = "\137PNG",
      ["net.pdf"] = "%PDF",
      ["net.html"] = "<!doctype html>",
      ["net.gv"] = "digraph",
      ["net"] = "digraph",
    }
    for name, start in pairs(starts) do
      network():saveDot(folder .. "/" .. name)
      assert.equal(start, files.read(folder .. "/" .. name):sub(1, #start))
    end
  end)

  it("may have any name", function()
    local name = [[-o it's a "net" $HOME; `x` %d.svg]]
    network():saveDot(folder .. "/" .. name)
    assert.same({ name }, { paths.iterfiles(folder)() })
  end)

  it("is kept if Graphviz is missing, which only the pictures need", function()
    local printed = files.run(([[
      local net = require("nn").Sequential():add(require("nn").Tanh())
      local ffi = require("ffi")
      ffi.cdef("int setenv(const char *, const char *, int);")
      ffi.C.setenv("PATH", %q, 1)
      local stem = os.getenv("PATH") .. "/net"
      net:saveDot(stem .. ".dot"):saveDot(stem .. ".html")
      os.rename(stem .. ".dot", stem .. ".png")
      net:saveDot(stem .. ".png")
    ]]):format(folder))
    assert.matches("is Graphviz installed? (apt install graphviz)", printed, 1, true)
    assert.matches("^digraph", files.read(folder .. "/net.png"))
  end)

  it("is a page that names no address, and holds a name as data", function()
    local net, name = network(), '</script><!-- <b> "{{data}}" %1 &amp; größe'
    net:get(1):setName(name)
    local page = files.read(net:saveDot(folder .. "/net.html") and folder .. "/net.html")
    local data = page:match('type="application/json">(.-)</script>')
    assert.is_nil(data:find("<"))
    assert.equal(name, cjson.decode(data)[2][2][6])
    assert.is_nil(page:find("://") or page:find("src=") or page:find("href="))
    net:clone():saveDot(folder .. "/clone.html")
    assert.equal(page, files.read(folder .. "/clone.html"))
  end)

  it("follows its extension for a compiled plan and for a tape too", function()
    local compiled = nn.compile(network())
    compiled:forward(torch.ones(4, 2))
    compiled:savePlan(folder .. "/plan.svg")
    assert.matches("^<%?xml.*nn.Linear", files.read(folder .. "/plan.svg"))
    compiled:savePlan(folder .. "/plan.html")
    assert.matches("^<!doctype.*nn.Linear", files.read(folder .. "/plan.html"))
    local weight = autograd.Param(torch.ones(2))
    local result = autograd.diff(function()
      return weight:sum()
    end)
    result:saveDot(folder .. "/tape.svg")
    assert.matches("^<%?xml.*parameter", files.read(folder .. "/tape.svg"))
  end)
end)
