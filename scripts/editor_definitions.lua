---Prints annotations for the fields of `torch` and `nn`. Those packages fill themselves as they
---load, so an editor cannot find their fields in the source. Installing runs this script.
local help = require("trepl.help")
local paths = require("paths")
local torch = require("torch")

---These fill a tensor when they are methods, but draw a number when they are functions.
local DRAWS = "bernoulli cauchy exponential geometric logNormal normal random uniform"

local gives_tensor = {}
for line in io.lines(paths.install_lua_path .. "/rekindle-manual/types/math.lua") do
  local method = line:match("^%-%-%-@field (%w+) torch%.TensorMethod")
  if method then gives_tensor[method] = not DRAWS:find("%f[%w]" .. method .. "%f[%W]") end
end

---@param name string
---@return string comment what `?name` shows, less a class's fields
local function comment_on(name)
  local text = help(name):gsub("\n  field: [^\n]*", "")
  return "---" .. text:gsub("\n", "\n---\n---")
end

---@param name string
---@param class table
---@return string
local function class_definition(name, class)
  local family = name:match("^torch%.%w*(Tensor)$") or name:match("^torch%.%w*(Storage)$")
  local instance = family and "torch." .. family or name
  local parent = getmetatable(torch.getmetatable(class.__typename)) or {}
  local base = name ~= instance and instance or parent.__typename
  return ("---@class %s%s\n---@overload fun(...): %s\n%s = {}"):format(
    name,
    base and ": " .. base or "",
    instance,
    name
  )
end

---@param name string
---@param value any
---@return string
local function definition(name, value)
  if type(value) == "function" then
    local result = gives_tensor[name:match("^torch%.(.*)")] and "torch.Tensor" or "any ..."
    return ("---@return %s\nfunction %s(...) end"):format(result, name)
  end
  if type(value) == "table" and value.__typename then return class_definition(name, value) end
  return ("---@type any\n%s = nil"):format(name)
end

io.write("---@meta _\n")
for _, package_name in ipairs({ "torch", "nn" }) do
  io.write(("\n---@class %s\n%s = {}\n"):format(package_name, package_name))
  for field, value in require("pl.tablex").sort(require(package_name)) do
    local name = package_name .. "." .. field
    if field:find("^%a") then
      io.write("\n", comment_on(name), "\n", definition(name, value), "\n")
    end
  end
end
