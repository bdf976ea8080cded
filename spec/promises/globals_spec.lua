local files = require("spec.support.files")
local packages = require("spec.promises.packages")
local paths = require("paths")

local LOAD_ALL = [[
require("lfs") -- LuaFileSystem and Penlight set globals of their own.
require("pl")
local before, names = require("pl.tablex").copy(_G), {}
for name in pairs(require("spec.promises.packages")) do require(name) end
for name in pairs(_G) do
  if before[name] == nil then table.insert(names, name) end
end
table.sort(names)
io.write(table.concat(names, " "))
]]

-- Loads the packages in turn, and prints the fields of earlier libraries and classes that each
-- replaced. Those that others load come first, so that a change is put down to the right one.
local LIST_REPLACED = [[
require("lfs")
require("pl")
local tablex, libraries = require("pl.tablex"), { ["string's metatable"] = getmetatable("") }
for name in ("_G bit coroutine debug io math os string table"):gmatch("%S+") do
  libraries[name] = _G[name]
end
local names = tablex.keys(require("spec.promises.packages"))
table.sort(names)

for _, name in ipairs({ "paths", "torch", "sys", "nn", "graph", "cutorch", unpack(names) }) do
  local before, replaced = {}, {}
  for owner, library in pairs(libraries) do
    before[owner] = {}
    for key, field in next, library do before[owner][key] = field end
  end
  local loaded = require(name)
  for owner, fields in pairs(before) do
    for key, field in pairs(fields) do
      if not rawequal(field, rawget(libraries[owner], key)) then
        table.insert(replaced, owner .. "." .. key)
      end
    end
  end
  table.sort(replaced)
  if replaced[1] then io.write(name, ": ", table.concat(replaced, " "), "\n") end

  libraries[name] = type(loaded) == "table" and loaded or nil
  for _, field in pairs(torch and libraries[name] or {}) do
    local class = type(field) == "table" and torch.getmetatable(field.__typename)
    while class and class.__typename do
      libraries[class.__typename], class = class, getmetatable(class)
    end
  end
end
]]

-- th has loaded some packages before a script starts, so these scripts need a state of their own.
local function run_in_bare_state(source)
  local device = paths.concat(paths.execdir(), "../spec/hidden/?.so;")
  local setup = ("package.path, package.cpath = %q, %q\n"):format(
    package.path,
    device .. package.cpath
  )
  local bare = ([[
    local ffi = require("ffi")
    ffi.cdef("void *luaL_newstate(void); void luaL_openlibs(void *), lua_close(void *);")
    ffi.cdef("int luaL_loadstring(void *, const char *); void lua_call(void *, int, int);")
    local state = ffi.C.luaL_newstate()
    ffi.C.luaL_openlibs(state)
    assert(ffi.C.luaL_loadstring(state, %q) == 0)
    ffi.C.lua_call(state, 0, 0)
    ffi.C.lua_close(state)
  ]]):format(setup .. source)
  return files.run(bare)
end

describe("the packages", function()
  it("set Torch7's globals and no others", function()
    local expected = {}
    for _, names in pairs(packages) do
      for name in names:gmatch("%S+") do
        table.insert(expected, name)
      end
    end
    table.sort(expected)

    assert.equal(table.concat(expected, " ") .. "[0]", run_in_bare_state(LOAD_ALL))
  end)

  it("replace nothing in Lua's libraries or each other, unless Torch7's did", function()
    local expected = {
      "autograd: torch.factory",
      "nngraph: nn.Criterion.__call__ nn.Module.__call__",
      "trepl: _G.print _G.require",
      "[0]",
    }
    assert.equal(table.concat(expected, "\n"), run_in_bare_state(LIST_REPLACED))
  end)
end)
