---Which parts of a parameter vector are frozen, or learn at a rate of their own. An optimiser is
---given only the vector, so `getParameters` records here which model it came from.
local intercept = require("nn.intercept")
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

---@param module table
---@return integer?
local function frozen_row(module)
  return module.__frozen_row and module:__frozen_row()
end

---Whether anything in a module is frozen or has a factor. Every step asks, so it makes no objects.
---@param module table
---@return boolean
local function is_marked(module)
  if own_factor(module) ~= 1 or is_idle(module) or frozen_row(module) then return true end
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
        if idle and gradients[i] then add(idle_spans, weight, 1, gradients[i]) end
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

---The models of the latest `getParameters` whose vector covers a range, if they need any span.
---@param records nn.FlatRecord[]
---@param first integer
---@param last integer
---@return nn.Module[]?
local function marked_roots(records, first, last)
  for i = #records, 1, -1 do
    if records[i].first <= first and records[i].last >= last then
      local modules = records[i].modules
      if modules.root then return is_marked(modules.root) and { modules.root } or nil end
      local survivors = {}
      for _, child in pairs(modules) do
        table.insert(survivors, child)
      end
      return is_marked({ modules = survivors }) and survivors or nil
    end
  end
  return nil
end

---The parts of a vector from `getParameters`, or of a slice of one, that are frozen or have a
---factor. The model is read as it is now, so a script may freeze and thaw between steps.
---@param vector torch.Tensor
---@return nn.RateSpan[]? spans counted from the start of `vector`; nil if there are none. Where two
---overlap, their factors multiply.
function rates.spans(vector)
  local address, first, last = locate(vector)
  local roots = address and records_of[address] and marked_roots(records_of[address], first, last)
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
