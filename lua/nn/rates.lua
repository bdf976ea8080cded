---Which parameters are frozen, or learn at a rate of their own. An optimiser is given only a
---vector, so `getParameters` records here which model it came from.
---
---A module is frozen as in Torch7, by an empty `accGradParameters`, which every container honours.
---`Module:freeze` also notes in the field `_frozen` which parameters it chose. That lets their
---gradients be dropped, and lets a file hold the module without holding a function.
local classes = require("torch.class")
local intercept = require("nn.intercept")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local parameters = require("nn.parameters")
local torch = require("torch")
local util = require("jit.util")

local rates = {}

---@class nn.RateSpan consecutive elements of a parameter vector
---@field first integer
---@field last integer
---@field factor number the product of the nn.LearningRateFactors around their module
---@field idle? torch.Tensor their gradient, in a span of factor 1 whose module adds nothing to it

---@class nn.FlatRecord one call of `getParameters`
---@field first integer where the vector starts in its storage
---@field last integer
---@field modules table<integer|"root", nn.Module> the model and its children, held weakly

---The records of each storage, by its address, oldest first. A list lives as long as one of its
---modules does.
---@type table<number, nn.FlatRecord[]>
local records_of = setmetatable({}, { __mode = "v" })
local kept_by = setmetatable({}, { __mode = "k" })

local NONE = {}

---For each module that `getParameters` has seen, its `_frozen` at that time: what the vector lacks.
---That field is replaced on each change, and never modified.
---@type table<table, boolean[]?>
local left_out = setmetatable({}, { __mode = "k" })

---@param module table
---@param list? table[]
---@return table[] modules it and all inside it
local function all_modules(module, list)
  list = list or {}
  list[#list + 1] = module
  for _, child in ipairs(module.modules or NONE) do
    all_modules(child, list)
  end
  return list
end

---Frees the gradients of a module's frozen parameters. One that lies in a vector is only zeroed.
---@param module table
local function drop_gradients(module)
  local absent = left_out[module]
  for i, gradient in pairs(select(2, parameters.own(module))) do
    if module._frozen[i] and absent and not absent[i] then
      gradient:zero()
    elseif module._frozen[i] then
      gradient:set()
    end
  end
end

---The parameters of a model that `freeze` has not frozen, and their gradients.
---@param model nn.Module
---@return torch.Tensor[] weights
---@return torch.Tensor[] gradients
function rates.unfrozen_parameters(model)
  local is_frozen = {}
  for _, module in ipairs(all_modules(model)) do
    for i, gradient in pairs(module._frozen and select(2, parameters.own(module)) or NONE) do
      is_frozen[gradient] = module._frozen[i]
    end
  end
  local all_weights, all_gradients = model:parameters()
  local weights, gradients = {}, {}
  for i = 1, math.max(#(all_weights or NONE), #(all_gradients or NONE)) do
    local gradient = (all_gradients or NONE)[i]
    if not is_frozen[gradient] then
      weights[#weights + 1], gradients[#gradients + 1] = (all_weights or NONE)[i], gradient
    end
  end
  return weights, gradients
end

---@param tensor torch.Tensor
---@return number? address of its storage, unless it is empty
---@return integer first
---@return integer last
local function locate(tensor)
  if tensor:dim() == 0 then return nil, 0, 0 end
  local first = tensor:storageOffset()
  return torch.pointer(tensor:storage()), first, first + tensor:nElement() - 1
end

---The model of each vector from `getParameters`, and the value of `moves` at its last check.
---@type table<torch.Tensor, nn.Module>, table<torch.Tensor, integer>
local model_of, checked_at = setmetatable({}, { __mode = "kv" }), setmetatable({}, { __mode = "k" })
local moves = 0

---Notes that the parameters of some model may have moved to other memory.
function rates.note_move()
  moves = moves + 1
end

---Whether the model that `vector` came from has moved all its parameters out of it. Every step
---asks, so the model is searched only once after each move.
---@param vector torch.Tensor
---@return boolean
function rates.is_newly_detached(vector)
  local model = model_of[vector]
  if not model or checked_at[vector] == moves then return false end
  checked_at[vector] = moves
  local address = locate(vector)
  for _, weight in ipairs(model:parameters() or {}) do
    if locate(weight) == address then return false end
  end
  return true
end

---Notes that `vector` holds the parameters of `model`.
---@param model nn.Module
---@param vector torch.Tensor
function rates.record(model, vector)
  for _, module in ipairs(all_modules(model)) do
    left_out[module] = module._frozen or NONE
    if module._frozen then drop_gradients(module) end
  end
  local address, first, last = locate(vector)
  if not address then return end
  model_of[vector] = model
  rates.note_move()
  local records = records_of[address] or {}
  for i = #records, 1, -1 do
    if records[i].first >= first and records[i].last <= last then table.remove(records, i) end
  end
  -- The children stand in for a container that was made only to flatten them together.
  local modules = setmetatable({ root = model }, { __mode = "v" })
  for i, child in ipairs(model.modules or {}) do
    modules[i] = child
  end
  for _, module in pairs(modules) do
    kept_by[module] = kept_by[module] or {}
    kept_by[module][records] = true
  end
  table.insert(records, { first = first, last = last, modules = modules })
  records_of[address] = records
end

-- A function's header and its return, with one instruction to spare for `return nil`.
local EMPTY_FUNCTION_LENGTH = 3

---@type table<function, boolean>
local is_empty = setmetatable({}, { __mode = "k" })

---Whether a script has frozen a module in Torch7's way, with an empty `accGradParameters`.
---@param module table
---@return boolean
local function is_idle(module)
  local method = intercept.unwrap(module.accGradParameters)
  if type(method) ~= "function" then return false end
  if is_empty[method] == nil then
    is_empty[method] = (util.funcinfo(method).bytecodes or math.huge) <= EMPTY_FUNCTION_LENGTH
  end
  if not is_empty[method] then return false end
  local own = intercept.own(rawget(module, "accGradParameters"))
  return (own or module.gradWeight or module.gradBias) ~= nil
end

---@param module table
---@return number
local function own_factor(module)
  return module.__rate_field and module[module.__rate_field] or 1
end

---Whether a module is frozen, and with it any modules inside.
---@param module table
---@return boolean
function rates.is_frozen(module)
  return own_factor(module) == 0 or is_idle(module)
end

---Whether one of the parameters that a module lists is frozen.
---@param module table
---@param index integer
---@return boolean
function rates.is_parameter_frozen(module, index)
  if module._frozen then return module._frozen[index] end
  return is_idle(module)
end

local function skip() end

---The `accGradParameters` of a module with only some parameters frozen. A layer computes all of its
---gradients together, so those of the frozen ones exist for the call.
---@param module table
---@param ... any
local function accumulate_unfrozen(module, ...)
  local weights, gradients = parameters.own(module)
  for i, gradient in pairs(gradients) do
    if gradient:dim() == 0 then gradient:resize(weights[i]:size()):zero() end
  end
  local accumulate = module._accumulate or classes.of(module).accGradParameters
  accumulate(module, ...)
  drop_gradients(module)
end

---Its `accUpdateGradParameters`, which must not accumulate straight into the weights.
---@param ... any
local function update_unfrozen(...)
  nn.Module.sharedAccUpdateGradParameters(...)
end

---Whether a value is a method that `set_frozen` puts into a module.
---@param value any
---@return boolean
function rates.is_frozen_method(value)
  return value == skip or value == accumulate_unfrozen or value == update_unfrozen
end

---Freezes and thaws the parameters that a module lists.
---@param module table
---@param flags boolean[] whether each is frozen
function rates.set_frozen(module, flags)
  local count = 0
  for _, flag in ipairs(flags) do
    count = count + (flag and 1 or 0)
  end
  -- A method that the script gave this instance waits in `_accumulate`, unless it is empty too.
  if not (module._frozen or is_idle(module)) then
    module._accumulate = intercept.own(rawget(module, "accGradParameters"))
  end
  local accumulate, update = skip, skip ---@type function?, function?
  if count == 0 then
    accumulate, update, module._accumulate = module._accumulate, nil, nil
  elseif count < #flags then
    accumulate, update = accumulate_unfrozen, update_unfrozen
  end
  intercept.set_own(module, "accGradParameters", accumulate)
  intercept.set_own(module, "accUpdateGradParameters", update)
  module._frozen = count > 0 and flags or nil
  if module._frozen then drop_gradients(module) end
end

---Whether a module's backward may do more than compute its gradInput. Where a script has written
---the methods that could, it is taken to.
---@param module table
---@return boolean
function rates.learns(module)
  local accumulate = intercept.unwrap(module.accGradParameters)
  if accumulate == skip or own_factor(module) == 0 then return false end
  if not (accumulate and overrides.is_built_in(module.backward)) then return accumulate ~= nil end
  if is_idle(module) and not module.modules then
    return not overrides.is_built_in(module.updateGradInput)
  end
  for _, child in ipairs(module.modules or NONE) do
    if rates.learns(child) then return true end
  end
  return not overrides.is_built_in(accumulate) or parameters.own(module)[1] ~= nil
end

---Whether `freeze` has frozen anything in a model.
---@param module table
---@return boolean
function rates.has_frozen(module)
  for _, child in ipairs(module.modules or NONE) do
    if rates.has_frozen(child) then return true end
  end
  return module._frozen ~= nil
end

---@param module table
---@return integer?
local function frozen_row(module)
  return module.__frozen_row and module:__frozen_row()
end

---Whether anything in a module is frozen or has a factor. Every step asks, so it makes no objects.
---@param module table
---@return boolean
local function is_marked(module)
  if own_factor(module) ~= 1 or frozen_row(module) then return true end
  if (module._frozen or NONE) ~= (left_out[module] or NONE) then return true end
  if not module._frozen and is_idle(module) then return true end
  local children = module.modules
  for i = 1, children and #children or 0 do
    if is_marked(children[i]) then return true end
  end
  return false
end

---A span for each use of a parameter that lies in a storage.
---@param roots nn.Module[]
---@param address number
---@return nn.RateSpan[] uses counted from the start of the storage
---@return nn.RateSpan[] idle_spans likewise
local function list_uses(roots, address)
  local uses, last_use, idle_spans = {}, {}, {}
  local function add(list, weight, factor, gradient)
    local storage, first, last = locate(weight)
    if storage ~= address then return end
    table.insert(list, { first = first, last = last, factor = factor, idle = gradient })
  end
  local function visit(module, factor, idle)
    factor, idle = factor * own_factor(module), idle or is_idle(module)
    local earlier = #uses
    for _, child in ipairs(module.modules or {}) do
      visit(child, factor, idle)
    end
    local row = frozen_row(module)
    if row then add(idle_spans, module.weight[row], 1, module.gradWeight[row]) end
    if not module.parameters then return end
    local weights, gradients = module:parameters()
    for i, weight in ipairs(weights or {}) do
      if (last_use[weight] or 0) <= earlier then -- no child has listed it
        add(uses, weight, factor)
        local is_frozen, gradient = (module._frozen or NONE)[i], gradients[i]
        if (left_out[module] or NONE)[i] and not is_frozen then
          local message = "a parameter of %s was unfrozen after getParameters, so the vector lacks "
            .. "it: call getParameters, or trainer.fit, again"
          error(message:format(torch.type(module)), 0)
        end
        if (idle or is_frozen) and gradient and gradient:dim() > 0 then
          add(idle_spans, weight, 1, gradient)
        end
        last_use[weight] = #uses
      end
    end
  end
  for _, root in ipairs(roots) do
    visit(root, 1, false)
  end
  return uses, idle_spans
end

---Joins the uses of shared parameters. If they differ in their factor, the gradient is a sum that
---no single factor describes, and is taken as it is.
---@param uses nn.RateSpan[]
---@return nn.RateSpan[] spans in order, without overlap
local function join_shared(uses)
  table.sort(uses, function(a, b)
    return a.first < b.first
  end)
  local spans = {}
  for _, use in ipairs(uses) do
    local span = spans[#spans]
    if span and use.first <= span.last then
      span.last = math.max(span.last, use.last)
      if use.factor ~= span.factor then span.factor = 1 end
    else
      spans[#spans + 1] = use
    end
  end
  return spans
end

---The modules of the latest `getParameters` whose vector covers this one.
---@param vector torch.Tensor
---@return table<integer|"root", nn.Module>
local function recorded_modules(vector)
  local address, first, last = locate(vector)
  local records = records_of[address] or NONE
  for i = #records, 1, -1 do
    if records[i].first <= first and records[i].last >= last then return records[i].modules end
  end
  return NONE
end

---The model that a vector from `getParameters`, or a slice of one, came from.
---@param vector torch.Tensor
---@return nn.Module?
function rates.model_of(vector)
  return recorded_modules(vector).root
end

---The models of a vector, if they need any span.
---@param vector torch.Tensor
---@return nn.Module[]?
local function marked_roots(vector)
  local modules = recorded_modules(vector)
  if modules == NONE then return nil end
  if modules.root then return is_marked(modules.root) and { modules.root } or nil end
  local survivors = {}
  for _, child in pairs(modules) do
    table.insert(survivors, child)
  end
  return is_marked({ modules = survivors }) and survivors or nil
end

---The parts of a vector from `getParameters`, or of a slice of one, that are frozen or have a
---factor. The model is read as it is now, so a script may freeze and thaw between steps.
---@param vector torch.Tensor
---@return nn.RateSpan[]? spans counted from the start of `vector`; nil if there are none. Where two
---overlap, their factors multiply.
function rates.spans(vector)
  local address, first, last = locate(vector)
  local roots = marked_roots(vector)
  if not (address and roots and vector:dim() == 1 and vector:isContiguous()) then return nil end
  local spans, uses, idle_spans = {}, list_uses(roots, address)
  local found = join_shared(uses)
  table.move(idle_spans, 1, #idle_spans, #found + 1, found)
  for _, span in ipairs(found) do
    span.first = math.max(span.first, first) - first + 1
    span.last = math.min(span.last, last) - first + 1
    if span.first <= span.last and (span.factor ~= 1 or span.idle) then
      table.insert(spans, span)
    end
  end
  return spans[1] and spans
end

return rates
