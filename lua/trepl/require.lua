---Finding modules beside the code that asks for them.
local paths = require("paths")

local standard_require = require

local modules = {}

---@param file string
---@return any
local function load_saved(file)
  standard_require("nn")
  return standard_require("torch").load(file)
end

---What reads a file, by its extension.
---@type table<string, fun(file: string): any>
local READERS = {
  th = load_saved,
  net = load_saved,
  json = function(file)
    local text = assert(standard_require("pl.utils").readfile(file))
    return standard_require("cjson").decode(text)
  end,
  so = function(file)
    return assert(package.loadlib(file, "luaopen_" .. paths.basename(file, "so")))()
  end,
}
local ENDINGS = { ".lua", "", ".th", ".net", ".json", ".so", "/init.lua" }

---Like Lua's `require`, but a name that starts with a dot is a path from the calling file. Such a
---file is read anew each time, and may be Lua, JSON, a C module or a saved object (.th, .net).
---@param name string
---@return any ...
function modules.require(name)
  if type(name) ~= "string" or not name:find("^%.") then return standard_require(name) end
  local stem = paths.concat(paths.thisfile(name, 3))
  for _, ending in ipairs(ENDINGS) do
    local file = stem .. ending
    if paths.filep(file) then return (READERS[paths.extname(file)] or dofile)(file) end
  end
  error(("module '%s' not found: no file '%s.lua' or '%s/init.lua'"):format(name, stem, stem), 2)
end

---Makes `require` look in `folder` last, for NAME.lua, NAME/init.lua, or NAME if it ends in ".lua".
---@param folder string
function modules.search(folder)
  table.insert(package.loaders, function(name)
    local stem = folder .. "/" .. name:gsub("%.lua$", ""):gsub("%.", "/")
    for _, file in ipairs({ stem .. ".lua", stem .. "/init.lua" }) do
      if paths.filep(file) then return assert(loadfile(file)) end
    end
    return ("\n\tno file '%s.lua'"):format(stem)
  end)
end

return modules
