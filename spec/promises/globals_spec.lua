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

describe("the packages", function()
  it("set Torch7's globals and no others", function()
    local expected = {}
    for _, names in pairs(packages) do
      for name in names:gmatch("%S+") do
        table.insert(expected, name)
      end
    end
    table.sort(expected)

    -- th has loaded some of them before a script starts, so this needs a state of its own.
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
    ]]):format(setup .. LOAD_ALL)
    assert.equal(table.concat(expected, " ") .. "[0]", files.run(bare))
  end)
end)
