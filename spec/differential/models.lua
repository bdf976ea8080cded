-- Draws models and inputs at random, as code. No class needs an entry here: arguments are guessed
-- from the names of a constructor's parameters, and a guess is kept if its forward pass runs.
local examples = require("spec.hardening.sweep.examples")
local memoize = require("pl.utils").memoize
local nn = require("nn")
local padded = require("nn.sequences.padded")
local pick = require("spec.support.views").pick
local substitute = require("nn.substitute")
local tablex = require("pl.tablex")
local torch = require("torch")
local trees = require("spec.differential.trees")
local vocabulary = require("spec.differential.vocabulary")

local models = { BATCH = 3 }

local MOST_ELEMENTS, LARGEST_VALUE = 3000, 1000

-- The classes that cannot be part of a model here.
local LEFT_OUT = {
  ["nn.Module"] = "a base class, which computes nothing",
  ["nn.Container"] = "a base class, which computes nothing",
  ["nn.Criterion"] = "a base class, which computes nothing",
  ["nn.DataParallelTable"] = "it needs a GPU; spec/cunn compares it with the module that it runs",
}

-- The classes whose gradInput does not have the form of their input, so nothing can precede them.
local COME_FIRST =
  { ["nn.SparseLinear"] = true, ["nn.IndexLinear"] = true, ["nn.CriterionTable"] = true }

-- The names of all modules and criteria.
models.classes = {}
for key, class in pairs(nn) do
  local name = type(class) == "table" and class.updateOutput and "nn." .. key
  if name and not LEFT_OUT[name] then table.insert(models.classes, name) end
end
table.sort(models.classes)

-- Half of a model is drawn from these, which are what the compiler fuses.
-- stylua: ignore
local USUAL = {
  "nn.Linear", "nn.SpatialConvolution", "nn.BatchNormalization", "nn.SpatialBatchNormalization",
  "nn.ReLU", "nn.ReLU", "nn.Tanh", "nn.SpatialMaxPooling", "nn.Dropout", "nn.MulConstant",
  "nn.AddConstant", "nn.CAddTable", "nn.ConcatTable", "nn.Contiguous", "nn.DAG",
}

local function chance(probability)
  return math.random() < probability
end

local function list(count, draw)
  local codes = {}
  for i = 1, count do
    codes[i] = draw(i)
  end
  return table.concat(codes, ", ")
end

-- Inputs and targets. S stands for a shape, T for a like one, and R for one of fewer dimensions.

-- stylua: ignore
local INPUTS = {
  "positive(S)", "positions(S)", "{ real(S), real(S) }", "{ real(S), positive(S) }",
  "{ real(S), real(S), real(S) }", "{ real(S), real(T) }", "{ real(S), real(R) }",
  "{ real(R), real(S) }", "{ real(S), { real(S), real(S) } }", "{ real(S), positions(4) }",
  "{ { real(S), real(S) }, { real(S), real(S) } }", "{ real(S), positions(T) }",
  "{ real(S), mask(S) }", "{ mask(S), real(S), real(T) }", "padded(4, N, 4)",
  "{ padded(4, N, 2), padded(4, N, 2) }", "{ positions(4), real(4) }",
}
local TARGETS =
  { "real(S)", "positive(S)", "signs(S)", "signs(C)", "signs(1)", "classes(S)", "classes(C)" }

local function draw_input()
  local sizes = { "N" }
  for d = 2, pick({ 1, 2, 2, 2, 3, 3, 4, 4, 4, 5 }) do
    sizes[d] = pick({ 1, 2, 3, 4, 4, 5, 6, 8 })
  end
  local shapes = { S = table.concat(sizes, ", ") }
  shapes.R = table.concat(sizes, ", ", 1, math.max(#sizes - 1, 1))
  sizes[math.random(#sizes)] = math.random(3)
  shapes.T = table.concat(sizes, ", ")
  return ((chance(0.5) and "real(S)" or pick(INPUTS)):gsub("[STR]", shapes))
end

-- A module that gives a target for `value`. C is the shape of one class for each sample or pixel.
local function draw_target(value)
  local sizes = trees.tensors(value)[1]:size():totable()
  local shapes = { S = table.concat(sizes, ", ") }
  if #sizes > 1 then table.remove(sizes, #sizes == 3 and 3 or 2) end
  shapes.C = table.concat(sizes, ", ")
  return ("nn.Constant(%s)"):format((pick(TARGETS):gsub("[SC]", shapes)))
end

-- Arguments

-- As in Torch7, nn.ParallelTable also runs on a tensor or on a longer list, but its gradInput then
-- has another form than its input. This makes it refuse those while `action` runs.
function models.strictly(action)
  local class = torch.getmetatable("nn.ParallelTable")
  local forward = class.updateOutput
  local function strict(self, input)
    assert(type(input) == "table" and #input == #self.modules)
    return forward(self, input)
  end
  return substitute(class, { updateOutput = strict }, action)
end

-- Whether a layer over lists has taken a padded batch apart.
local function has_stray_layout(value)
  if torch.type(value) ~= "table" then return torch.type(value) == "nn.SequenceLayout" end
  if padded.layout(value) and torch.isTensor(value[1]) then return false end
  return tablex.find_if(value, has_stray_layout) ~= nil
end

-- The output of a model, if it gives one of a modest size in real numbers.
local function output_of(code, value)
  local ran, output = pcall(models.strictly, function()
    return vocabulary.make(code):forward(trees.copy(value))
  end)
  if has_stray_layout(output) then return nil end
  if ran and type(output) == "number" then return output end
  local tensors = ran and trees.tensors(output) or {}
  for _, tensor in ipairs(tensors) do
    local count = torch.type(tensor) == "torch.DoubleTensor" and tensor:nElement() or 0
    if count == 0 or count > MOST_ELEMENTS then return nil end
    if not trees.is_finite(tensor) or tensor:norm(math.huge) > LARGEST_VALUE then return nil end
  end
  return #tensors > 0 and #tensors <= 12 and output or nil
end

local function any_size(value)
  return pick(pick(trees.tensors(value)):size():totable())
end

local function any_number(value, position)
  if chance(position == 1 and 0.6 or 0.1) then return any_size(value) end
  return pick({ 1, 1, 1, 2, 2, 2, 3, pick({ 0, 4, -1, -2 }) })
end

local draw_module, draw_call

-- A module for a container that is given `value`, or parts of it.
local function any_module(value, _, depth)
  if type(value) == "table" then
    value = chance(0.3) and value or pick(trees.tensors(value))
  elseif value:dim() > 1 and chance(0.25) then
    value = value:select(math.random(2), 1)
  end
  return (draw_module(value, depth - 1))
end

local function any_criterion(value)
  local simple = { "nn.MSECriterion", "nn.ClassNLLCriterion", "nn.CrossEntropyCriterion" }
  return draw_call(pick(simple), value, 0)
end

local function any_weights(value)
  return ("positive(%d)"):format(any_size(value))
end

-- By words in a parameter's name: the arguments to choose from, or a function that draws one.
-- stylua: ignore
local ARGUMENTS = {
  { "^module$ ^model$ ^inputModule$ ^preprocess$", any_module },
  { "^criterion$", any_criterion },
  { "^weights$ ^w$", any_weights },
  { "^inplace$", { "IN_PLACE" } },
  { "^trans ^cast ^keep ^do ^force affine bias Average squeeze shared scalar v1 First _mode "
    .. "smallest Inference provide Target$ normalize", { "true", "false" } },
  { "^mode$", { '"constant"', '"reflect"', '"edge"', '"nearest"', '"linear"' } },
  { "type$ Type$", { "nil" } },
  { "^eps$ ^lower$ ^upper$ ^factor$ ^p$ ^alpha$ ^beta$ val lambda margin constant",
    { "0.1", "0.3", "0.5", "1", "2", "3", "-0.4", "nil" } },
  { "^momentum$", { "0.1", "0.5", "1" } },
  { "^options$", { "{ causal = true }", "{ bidirectional = true }", "{ bias = false }" } },
  { "^operation$", { '"sum"', '"mean"', '"max"', '"min"', '"argmax"', '"any"' } },
  { "^dims$ ^sizes$", { "1", "2", "-1", "{ 2, -1 }", "{ 1, 2 }" } },
  { "^by$ ^approximate$", { '"norm"', '"tanh"' } },
  { "^inputShape$ ^outputShape$", { '"bchw"', '"bhwc"', '"bf"' } },
  { "^ignoreIndex$", { "1", "2" } },
  { "^kernel$", { "positive(3)", "positive(3, 3)" } },
  { "^connections$", { "nn.tables.random(4, 3, 2)", "nn.tables.oneToOne(2)" } },
}

local choices_for = memoize(function(name)
  for _, row in ipairs(ARGUMENTS) do
    for word in row[1]:gmatch("%S+") do
      if name:find(word) then return row[2] end
    end
  end
  return false
end)

local function draw_argument(name, value, position, depth)
  local choices = choices_for(name)
  if type(choices) == "function" then return choices(value, position, depth) end
  if choices then return pick(choices) end
  if chance(0.1) then return pick({ "true", "0.5", "{ 1, 2 }", "{ 2, 3 }" }) end
  return any_number(value, position)
end

-- Methods that change what a layer computes.
local SETTERS = { "ceil", "setCountExcludePad", "noBias", "maskZero", "scaleGradByFreq" }

-- Modules

local function draw_graph(name, value, depth)
  local first, output = draw_module(value, depth - 1)
  local nodes, outputs = { ("{ %s }"):format(first) }, { output }
  for i = 2, math.random(2, 6) do
    local a, b = chance(0.6) and i - 1 or math.random(i - 1), math.random(i - 1)
    local merges = a ~= b and chance(0.6)
    local given = merges and { outputs[a], outputs[b] } or outputs[a]
    local code
    code, outputs[i] = draw_module(given, depth - 1)
    nodes[i] = ("{ %s, %s }"):format(code, merges and a .. ", " .. b or a)
  end
  return ("graph(%s, { %s })"):format(name, table.concat(nodes, ", "))
end

-- A call of a class's constructor, which may well fail.
function draw_call(name, value, depth)
  if name == "nn.DAG" or name == "nn.gModule" then return draw_graph(name, value, depth) end
  local class = torch.getmetatable(name)
  local about = debug.getinfo(class.__init, "u")
  local count = about.nparams - 1 + (about.isvararg and pick({ 2, 4, 6, 12 }) or pick({ 0, 0, 1 }))
  local arguments = list(math.max(math.random(0, count), math.random(0, count)), function(i)
    return draw_argument(debug.getlocal(class.__init, i + 1) or "", value, i, depth)
  end)
  local code = ("%s(%s)"):format(name, arguments)
  for _, setter in ipairs(SETTERS) do
    if class[setter] and chance(0.3) then code = ("%s:%s()"):format(code, setter) end
  end
  if class.remember ~= nn.Module.remember and chance(0.3) then
    code = "batchfirst(" .. code .. ")"
  end
  if not class.add then return code end
  local built, module = pcall(vocabulary.make, code)
  local parts = built and (module.modules or module.criterions)
  if not parts or #parts > 0 or name == "nn.Convert" then return code end
  local added = list(math.random(3), function()
    return (module.criterions and any_criterion or any_module)(value, nil, depth)
  end)
  return ("fill(%s, %s)"):format(code, added)
end

local function is_criterion(name)
  return torch.isTypeOf(setmetatable({}, torch.getmetatable(name)), "nn.Criterion")
end

-- A module of this class that takes `value`, and its output, if one turns up in so many tries.
local function try_class(name, value, depth, tries)
  for _ = 1, tries do
    local code = draw_call(name, value, depth)
    if is_criterion(name) then code = ("judged(%s, %s)"):format(code, draw_target(value)) end
    local output = output_of(code, value)
    if output then return code, output end
  end
end

-- Sometimes does to a module what scripts do.
local function twisted(code, value, output)
  local twist = pick({ "patched", "frozen", "twice", "tied" })
  if not chance(0.25) or twist == "patched" and vocabulary.make(code).modules then
    return code, output
  end
  local changed = ("%s(%s)"):format(twist, code)
  local result = output_of(changed, value)
  return result and changed or code, result or output
end

-- Any module that takes `value`, and its output. Containers nest to `depth`.
function draw_module(value, depth)
  for _ = 1, 15 do
    local is_usual = chance(0.5)
    local name = pick(is_usual and USUAL or models.classes)
    local fits = depth > 0 or not torch.getmetatable(name).add
    if fits and not is_criterion(name) and not COME_FIRST[name] then
      local code, output = try_class(name, value, depth, depth > 0 and 2 or is_usual and 4 or 2)
      if code then return twisted(code, value, output) end
    end
  end
  return "nn.Identity()", value
end

-- A module of the class with an input that it takes, and its output.
local function find_subject(name)
  local example = examples.modules[name]
  for attempt = 1, 3000 do
    local input = draw_input()
    local value = vocabulary.make(input, models.BATCH)
    local code, output = try_class(name, value, 1, 3)
    if not code and example and attempt > 100 then
      code, input = example[1], example[2]
      if is_criterion(name) then code = ("judged(%s, nn.Constant(%s))"):format(code, example[3]) end
      value = vocabulary.make(input)
      output = output_of(code, value)
    end
    if code then return code, input, value, output end
  end
  error("no arguments and input were found: add some to spec/hardening/sweep/examples.lua", 0)
end

-- The code of a model around a module of the class, and the code of its input.
function models.draw(name)
  local subject, input, value, output = find_subject(name)
  local parts = { subject }
  if not COME_FIRST[name] then
    parts[1], output = twisted(subject, value, output)
  end
  for _ = 1, COME_FIRST[name] and 0 or math.random(0, 3) do
    local longer = { draw_module(value, 1), unpack(parts) }
    local result = output_of(("chain(%s)"):format(table.concat(longer, ", ")), value)
    if result then
      parts, output = longer, result
    end
  end
  for _ = 1, type(output) == "number" and 0 or math.random(0, 3) do
    parts[#parts + 1], output = draw_module(output, 2)
  end
  if #parts == 1 and not COME_FIRST[name] then return parts[1], input end
  return ("chain(%s)"):format(table.concat(parts, ", ")), input
end

return models
