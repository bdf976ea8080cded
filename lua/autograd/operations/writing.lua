---Changes in place. A box of a tape or of `jvp` takes on the new value and leaves its old tensor as
---it was. A trace with a `commit` of its own, as dual numbers have, does write into tensors.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local shapes = require("autograd.rules.shapes")

local writing = {}

---@param target autograd.Box
---@param value autograd.Value
---@param name string
local function store(target, value, name)
  local view = target._view
  if not view then return (target._trace.commit or box.rebind)(target, value) end
  if not view.op.put then
    box.refuse("%s cannot write into the result of %s", name, view.op.name)
  end
  return store(view.base, view.op.put(view.base, value, view.with), name)
end

---Refuses if a derivative reads the target, or what it is a view of.
---@param target autograd.Box
---@param name string
function writing.check_unread(target, name)
  local nodes = target._trace.nodes
  local node = nodes and nodes[target._link]
  if node and node.reader then
    local message = "%s would change in place a value that the derivative of %s needs; use "
      .. "torch.%s, or clone the value first"
    box.refuse(message, name, node.reader, name)
  end
  if target._view then writing.check_unread(target._view.base, name) end
end

---Gives `target` the first result of `compute`.
---@param target autograd.Box
---@param name string
---@param compute fun(): autograd.Value
---@param keeps_shape boolean
function writing.replace(target, name, compute, keeps_shape)
  local function work()
    local value = compute()
    if type(box.plain(value)) == "number" then
      box.refuse("%s gives a number, not a tensor", name)
    end
    if keeps_shape or target._view then
      if box.plain(value):nElement() ~= box.plain(target):nElement() then
        box.refuse(
          "%s cannot turn %s into %s in place",
          name,
          box.describe(target),
          box.describe(value)
        )
      end
      value = shapes.fit(value, target)
    end
    store(target, value, name)
  end
  local spares_of = target._trace.spares_of
  if not spares_of then return work() end
  buffers.recycling(spares_of(target), work)
end

return writing
