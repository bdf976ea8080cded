local ffi = require("ffi")
local files = require("spec.support.files")
local paths = require("paths")
local tablex = require("pl.tablex")

-- A descriptor starts with its name.
ffi.cdef([[
const char *const *layer_name_at(int) asm("rk_layer_at");
int new_module(void **, const char *, void *, int) asm("rk_module_new");
void free_module(void *) asm("rk_module_free");
void *cpu_device(void) asm("rk_cpu");
]])

local function makeable_layers()
  local core = ffi.load(paths.concat(paths.execdir(), "../lib/librekindle.so"))
  local names, module, index = {}, ffi.new("void *[1]"), 0
  while core.layer_name_at(index) ~= nil do
    local name = ffi.string(core.layer_name_at(index)[0])
    if core.new_module(module, name, core.cpu_device(), 0) == 0 then
      names[name] = true
      core.free_module(module[0])
    end
    index = index + 1
  end
  return names
end

describe("the layers that a C program can make", function()
  local listed = {}
  for cell in files.read("docs/c.md"):match("\n## Layers.-| %-%-%- |(.*)"):gmatch("\n|([^|]*)") do
    for name in cell:gmatch("%w+") do
      listed[name] = true
    end
  end

  it("include those of docs/c.md", function()
    assert.same({}, tablex.difference(listed, makeable_layers()))
  end)

  if os.getenv("REKINDLE_RELEASE") then
    it("are all in docs/c.md, so any other needs `is_private`", function()
      assert.same({}, tablex.difference(makeable_layers(), listed))
    end)
  end
end)
