---`grad(f, options)`, with torch-autograd's options.
local Tape = require("autograd.core.tape")
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local checker = require("rekindle.options")
local drawing = require("autograd.core.drawing")
local nest = require("autograd.core.nest")
local torch = require("torch")
local transforms = require("autograd.transforms")

---@class autograd.Options
---@field gradArg? integer which argument to differentiate; by default the first
---@field withForward? boolean false leaves out the function's results
---@field withGradients? boolean false leaves out the gradients
---@field partialGrad? boolean the last argument is the gradient of the first result
---@field stableGradients? boolean every call returns its gradients in the same tensors
---@field dotFile? string where each call draws its tape
---@field showCode? boolean each call prints its tape
---@field debugHook? fun(debugger: table, message: string, code: table)

---The options from `optimize` on tune torch-autograd's code generator, and are ignored.
local OPTIONS = checker.names([[
  gradArg withForward withGradients partialGrad stableGradients dotFile showCode debugHook
  optimize protected profile profileReportFrequency reduceFootprint signatureFn]])

---@param value any
---@return boolean
local function is_finite(value)
  value = box.plain(value)
  if torch.isTensor(value) then value = (value * 0):sum() end
  return type(value) ~= "number" or value - value == 0
end

---@param tape autograd.Tape
---@param hook function
---@param what string
---@param line integer of the tape's listing
local function report(tape, hook, what, line)
  local debugger = {}
  function debugger.generateDot(path)
    return path and drawing.save(tape, path) or drawing.dot(tape)
  end
  function debugger.showDot()
    local path = os.tmpname()
    drawing.save(tape, path)
    print("autograd: the graph is in " .. path)
  end
  local message = debug.traceback("autograd debugger detected a nan or inf value for " .. what, 3)
  hook(debugger, message, { source = drawing.listing(tape), line = line })
end

---@param tape autograd.Tape
---@param hook function
local function watch_values(tape, hook)
  tape.takes_scalars = false
  function tape.watch(id)
    local node = tape.nodes[id]
    if not is_finite(node.y) then report(tape, hook, ("v%d (%s)"):format(id, node.op.name), id) end
  end
end

---@param tape autograd.Tape
---@param hook function
---@param gradients any
local function check_gradients(tape, hook, gradients)
  local leaves, paths = nest.flatten_with_paths(gradients)
  for i, g in ipairs(leaves) do
    local name =
      table.concat(nest.map(tostring, { "the gradient of params", unpack(paths[i]) }), ".")
    if not is_finite(g) then report(tape, hook, name, tape.count) end
  end
end

---@param g any
---@param kept any
---@return any
local function keep(g, kept)
  if type(g) ~= "userdata" then return g end
  return (torch.typename(kept) == g:type() and kept or g.new()):resizeAs(g):copy(g)
end

---For `stableGradients`: runs backward in the last call's buffers, and returns the same tensors.
---@param memory { spares: torch.Tensor[], gradients: any }
---@param gradients_from function
---@param seeds any[][]
---@return any gradients
local function backward_into(memory, gradients_from, seeds)
  buffers.recycling(memory.spares, function()
    memory.gradients = nest.map(keep, gradients_from(seeds), memory.gradients)
  end)
  return memory.gradients
end

---@param ... any
---@return table
local function pack(...)
  return { n = select("#", ...), ... }
end

---Makes a function that returns the gradients of `f`, and then the results of `f`.
---@param f function whose first result is a number
---@param options? autograd.Options
---@return function
local function grad(f, options)
  transforms.check_callable(f, "grad")
  options = options or {}
  checker.expect_known("grad", options, OPTIONS)
  local place, hook = options.gradArg or 1, options.debugHook
  local memory = { spares = {} }
  local forward, backward = options.withForward ~= false, options.withGradients ~= false
  local partial = backward and (options.partialGrad or not forward and options.partialGrad == nil)
  if not (backward or hook or options.dotFile or options.showCode) then return f end

  return function(...)
    local args, tape, seed = pack(...), Tape.new(), nil
    if partial then
      seed, args.n = args[args.n], args.n - 1
    end
    if args[place] == nil then box.refuse("argument %d, the parameters, is missing", place) end
    if hook then watch_values(tape, hook) end
    local boxed, gradients_from = transforms.watch(tape, args[place])
    args[place] = boxed
    local results = pack(f(unpack(args, 1, args.n)))
    for i = 1, results.n do
      if nest.is_branch(results[i]) then nest.map(box.current, results[i]) end
      results[i] = box.current(results[i])
    end
    tape:close()
    if options.dotFile then drawing.save(tape, options.dotFile) end
    if options.showCode then print(drawing.listing(tape)) end

    if backward then
      local seeds = partial and transforms.seeds(results[1], seed)
        or transforms.unit_seed(results[1])
      local recycles = options.stableGradients and not tape.nested and not box.is(seed)
      results[0] = recycles and backward_into(memory, gradients_from, seeds)
        or gradients_from(seeds)
      if hook then check_gradients(tape, hook, results[0]) end
    end
    tape:discard()
    for i = 1, results.n do
      results[i] = transforms.unbox(results[i])
    end
    return unpack(results, backward and 0 or 1, forward and results.n or 0)
  end
end

return grad
