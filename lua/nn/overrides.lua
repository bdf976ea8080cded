---Whether a script has replaced a module's behaviour: on the instance, in a subclass, or by
---patching any class above it. Whatever takes a shortcut past a module's methods asks here first.
---
---A hook is no override, as it changes no result. It does rule out a shortcut past all of PASSES,
---which would run the module without calling it.
local classes = require("torch.class")
local intercept = require("nn.intercept")

local overrides = {}

---The methods that decide a module's output, as its container calls it.
overrides.FORWARD = { "updateOutput" }

---Those that decide its gradients too.
overrides.PASSES =
  { "updateOutput", "updateGradInput", "accGradParameters", "backward", "accUpdateGradParameters" }

---For each built-in class, all its methods as they were when its package had loaded.
---@type table<table, table<string, function>?>
local originals = {}

---@type table<function, boolean>
local built_in = {}

---The method that a class was defined with. A script's class is taken as it is now.
---@param class table?
---@param name string
---@return function?
local function original(class, name)
  if not class then return nil end
  if originals[class] then return originals[class][name] end
  return rawget(class, name) or original(classes.parent(class), name)
end

---Records a built-in class once it is complete. Any later change to its methods is an override.
---@param class table?
function overrides.seal(class)
  if not class or originals[class] then return end
  local parent, methods = classes.parent(class), {}
  overrides.seal(parent)
  for name, method in pairs(class) do
    if type(method) == "function" then
      methods[name], built_in[method] = method, true
    end
  end
  -- Copies of the inherited ones would enlarge the heap by a quarter, and slow each collection.
  originals[class] = setmetatable(methods, { __index = originals[parent] })
end

---Whether a class is a built-in one.
---@param class table?
---@return boolean
function overrides.is_sealed(class)
  return originals[class] ~= nil
end

---Seals each class of a package.
---@param package table
function overrides.seal_package(package)
  for _, constructor in pairs(package) do
    overrides.seal(type(constructor) == "table" and classes.find(constructor.__typename) or nil)
  end
end

---Whether a method of a module is not the one that `class` was defined with.
---@param module table
---@param name string
---@param class table the module's own, or one above it
---@return boolean
function overrides.one(module, name, class)
  local method, defined = module[name], original(class, name)
  return method ~= defined and intercept.unwrap(method) ~= defined
end

---Whether a shortcut past these methods would miss a hook.
---@param module table
---@param methods string[]
---@return boolean
function overrides.has_hooks(module, methods)
  return methods == overrides.PASSES and intercept.is_observed(module)
end

---Whether any of several methods is overridden, or a shortcut past them would miss a hook.
---@param module table
---@param methods string[]
---@param class table
---@return boolean
function overrides.any(module, methods, class)
  for i = 1, #methods do
    if overrides.one(module, methods[i], class) then return true end
  end
  return overrides.has_hooks(module, methods)
end

---Whether a function is one that a built-in class was defined with.
---@param method any
---@return boolean
function overrides.is_built_in(method)
  return built_in[method] or built_in[intercept.unwrap(method)] or false
end

return overrides
