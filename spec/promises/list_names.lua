-- Prints the public Lua names: the fields of each package and of its tables, and the methods of
-- each class, inherited or not. Owners with the same names share an entry. Before a release, run
-- this in spec/promises, and see that the change only adds:
--   LUA_CPATH='../../build/spec/hidden/?.so;;' th list_names.lua >lua_names.txt
local paths = require("paths")
local tablex = require("pl.tablex")
local torch = require("torch")

local function sorted_keys(set)
  local keys = tablex.keys(set)
  table.sort(keys)
  return keys
end

local function is_public(key)
  return type(key) == "string" and key:find("^%a[%w_]*$")
end

local function methods_of(class)
  local found = {}
  while class do
    for key, value in pairs(class) do
      if is_public(key) and type(value) == "function" then found[key] = true end
    end
    class = getmetatable(class)
  end
  return found
end

local packages = sorted_keys(paths.dofile("packages.lua"))
local entries, seen = {}, {}

local function record(owner, set)
  local names = table.concat(sorted_keys(set), " ")
  if not entries[names] then
    entries[names] = { names = names }
    table.insert(entries, entries[names])
  end
  table.insert(entries[names], owner)
end

-- What all modules or all criteria have is listed once, under their base class.
local function visit_class(owner, name)
  local methods, instance = methods_of(torch.getmetatable(name)), nil
  if not name:find("^torch%.") then instance = torch.factory(name)() end
  for _, base in ipairs({ "nn.Container", "nn.Module", "nn.Criterion" }) do
    if name ~= base and torch.isTypeOf(instance, base) then
      methods = tablex.difference(methods, methods_of(torch.getmetatable(base)))
      return record(owner, tablex.update(methods, { ["(" .. base .. ")"] = true }))
    end
  end
  record(owner, methods)
end

local function visit(owner, value)
  if type(value) ~= "table" or seen[value] then return end
  if value.__typename then return visit_class(owner, value.__typename) end
  seen[value] = true
  local fields, layer = {}, value
  while type(layer) == "table" do
    for key in pairs(layer) do
      if is_public(key) then fields[key] = true end
    end
    layer = (getmetatable(layer) or {}).__index
  end
  if next(fields) then record(owner, fields) end
  for _, key in ipairs(sorted_keys(fields)) do
    visit(owner .. "." .. key, value[key])
  end
end

local function wrapped(text, indent)
  local lines = require("pl.stringx").wrap(text, 96)
  return indent .. table.concat(lines, "\n" .. indent):gsub(" +\n", "\n") .. "\n"
end

tablex.imap(require, packages) -- Some add to others.
visit("nn", require("nn")) -- before its aliases
for _, name in ipairs(packages) do
  visit(name, require(name))
end
for _, entry in ipairs(entries) do
  io.write(wrapped(table.concat(entry, " "), ""), wrapped(entry.names, "  "))
end
