---Checks the arguments of every built-in module and criterion, so that none is ignored. What a
---constructor takes is read from its `__init`, and a parameter's name gives its kind. A script's
---own class, or a call of `parent.__init`, is never checked.
local check = require("nn.check")
local classes = require("torch.class")
local options = require("rekindle.options")
local overrides = require("nn.overrides")
local torch = require("torch")
local traits = require("nn.traits")

local arguments = {}

local set_of = options.names

-- Kinds. Each also takes nil and false, which stand for the default.

---@class nn.ArgumentKind: rekindle.Kind
---@field names table<string, boolean> the parameters that have this kind

---@type nn.ArgumentKind[]
local KINDS = {
  {
    words = "true or false",
    -- Lua takes any number for true, but the writer of 0 means false, and of 0.5 another setting.
    accepts = function(value)
      return value == true or type(value) == "number" and value ~= 0 and value % 1 == 0
    end,
    names = set_of([[
      affine batch_mode bias castin castout castTarget doGradInput dontCast featFirst forceCopy
      inplace keepDims normalize provideOutput repeatTarget scalar shared sizeAverage smallest
      squeeze stochasticInference trans transA transB v1]]),
  },
  {
    words = "a number",
    accepts = tonumber,
    names = set_of([[
      after alpha b before beta ceiling channels count device dH dim dimension dT dW eps every
      factor features first groups heads hiddensize ignoreIndex index initialBias inputDimension
      inputFrameSize inputs inputSize inputsize inputSize1 inputSize2 k keysOffset kH kT kW l1weight
      labelSmoothing lambda last length limit lower margin max_value maxNorm maxoutNumber mean
      min_value minK momentum n nClasses ndim nFeature nIndex nInputDim nInputDims normType nOutput
      nOutputDim nOutputPlane numInputDims offset outdevice outputDim outputDimension
      outputFrameSize outputs outputSize outputsize p pad paddingValue padH phase planes pos power
      print_interval scale size std step stride threshold thresval upper upscaleFactor value
      width]]),
  },
  { words = "a tensor", accepts = torch.isTensor, names = set_of("kernel w weight weights") },
}
local FLAG, NUMBER = KINDS[1], KINDS[2]

---What a class's `__arguments` may say, where the names of its parameters do not say enough.
---@class nn.ArgumentRules
---@field kinds? table<string, "boolean"|"number"|"tensor"|"any"> by the name of a parameter
---@field takes_hints? boolean it ignores trailing booleans, which in Torch7 chose how to compute
---@field extra? fun(module: any, value: any, name: string?): boolean takes a surplus argument
---@field extra_name? string the name of the first such argument

local NO_RULES, NAMED_KINDS = {}, { boolean = FLAG, number = NUMBER, tensor = KINDS[3] }

---@param module table
---@return nn.ArgumentRules
local function rules_of(module)
  return traits.own(module, "__arguments") or NO_RULES
end

---@param module table
---@param name string
---@return nn.ArgumentKind?
local function kind_of(module, name)
  local declared = (rules_of(module).kinds or NO_RULES)[name]
  if declared then return NAMED_KINDS[declared] end
  for _, kind in ipairs(KINDS) do
    if kind.names[name] then return kind end
  end
  return nil
end

-- Arguments past the end of a signature that still have a plain meaning.

---An `extra` for a container that takes its modules as arguments.
---@param container table
---@param value any
---@return boolean
function arguments.add_module(container, value)
  return torch.isTypeOf(value, "nn.Module") and container:add(value) ~= nil
end

---An `extra` for a class to which Torch7's programs give a size that it has no use for.
---@param _ table
---@param value any
---@return boolean
function arguments.ignore_number(_, value)
  return type(value) == "number"
end

---The name of a setting that may follow a constructor's own parameters.
---@param module table
---@param names string[]
---@return string?
local function extra_name(module, names)
  if rules_of(module).extra_name then return rules_of(module).extra_name end
  local has_it = set_of(table.concat(names, " ")).sizeAverage
  return not has_it and torch.isTypeOf(module, "nn.Criterion") and "sizeAverage" or nil
end

---Applies an argument that `__init` did not take, to the module that it made.
---@param module table
---@param value any
---@param name? string
---@return boolean honoured
local function honour(module, value, name)
  if name == "sizeAverage" and module.sizeAverage ~= nil then
    module.sizeAverage = value ~= false
    return true
  end
  local extra = rules_of(module).extra
  return extra ~= nil and extra(module, value, name)
end

-- Signatures

---@param module table
---@return boolean
local function is_built_in(module)
  local class = classes.of(module)
  return overrides.is_sealed(class) and overrides.is_built_in(module.__init)
end

---@param init function
---@return string[] names of its parameters after `self`
---@return boolean takes_more whether it ends in `...`
local function signature_of(init)
  local info, names = debug.getinfo(init, "u"), {}
  for i = 2, info.nparams do
    names[i - 1] = debug.getlocal(init, i)
  end
  return names, info.isvararg
end

---Replaces a last argument such as `{ bias = false }` by the arguments that it names, unless it
---stands where a table may belong and is not keyed by their names.
---@param module table
---@param given table
---@param names string[] of the parameters, and of what else may follow them
local function spread_named(module, given, names)
  local place, named = given.n, given[given.n]
  if torch.type(named) ~= "table" or #named > 0 or getmetatable(named) then return end
  if not names[place] then return end
  local places, names_any = {}, false
  for i = place, #names do
    places[names[i]], names_any = i, names_any or named[names[i]] ~= nil
  end
  if not (names_any or kind_of(module, names[place])) then return end
  options.expect_known(torch.type(module), named, places)
  given.n = #names
  for i = place, #names do
    given[i] = named[names[i]]
  end
end

---@param module table
---@param given table
---@param names string[]
local function check_kinds(module, given, names)
  local flag_follows = false
  for i = #names, 1, -1 do
    local name, value, kind = names[i], given[i], kind_of(module, names[i])
    -- A last `false` in the place of a number is meant for a later flag, as in LayerNorm(4, false).
    local is_misplaced = value == false and i == given.n and flag_follows and kind == NUMBER
    if kind and (value or is_misplaced) then
      check.that(module, kind.accepts(value), kind.words .. " as " .. name, value)
    end
    flag_follows = flag_follows or kind == FLAG and name ~= "inplace"
  end
end

---@param given table
local function drop_hints(given)
  while type(given[given.n]) == "boolean" do
    given[given.n], given.n = nil, given.n - 1
  end
end

---@param module table
---@param value any
---@param takes string
local function refuse(module, value, takes)
  check.fail(module, "an argument too many, %s: it takes %s", check.describe(value), takes)
end

---Runs a module's `__init`. `torch.class` calls this in its place.
---@param module table
---@param ... any
function arguments.construct(module, ...)
  if not is_built_in(module) then return module:__init(...) end
  local given = { n = select("#", ...), ... }
  local names, takes_more = signature_of(module.__init)
  local count, own = #names, names[1] and table.concat(names, ", ") or "none"
  local is_bare = count == 0 and not takes_more and torch.isTypeOf(module, "nn.Module")
  if is_bare or rules_of(module).takes_hints then drop_hints(given) end
  if not takes_more then
    names[count + 1] = extra_name(module, names)
    spread_named(module, given, names)
  end
  check_kinds(module, given, names)

  module:__init(unpack(given, 1, takes_more and given.n or count))
  for i = count + 1, takes_more and 0 or given.n do
    if given[i] ~= nil and not honour(module, given[i], names[i]) then
      refuse(module, given[i], own)
    end
  end
end

---For a constructor that takes `...`: refuses what is left when it has read all that it can.
---@param module table
---@param last string the name of the last argument that it reads
---@param ... any
function arguments.expect_end(module, last, ...)
  for i = 1, is_built_in(module) and select("#", ...) or 0 do
    local value = select(i, ...)
    if value ~= nil then refuse(module, value, "nothing after " .. last) end
  end
end

return arguments
