-- The memory that a workload's activations and their gradients take, ordinary and compiled, and
-- the time of the first forward pass, which includes compiling. Memory grows with the batch, so a
-- small one gives nearly the same shares.
-- usage: th memory.lua [WORKLOAD [BATCH]]
local nn = require("nn")
local paths = require("paths")
local torch = require("torch")

torch.setdefaulttensortype("torch.FloatTensor")

local name = arg[1] or "resnet50"
local workload = assert(paths.dofile("models.lua")[name], "no such workload: " .. name)
local shape = workload[2]
shape[1] = assert(tonumber(arg[2] or 4), "the batch must be a number")
local input = torch.randn(unpack(shape))

---The bytes of the storages in `value` that are not yet `seen`.
---@param value any
---@param seen table
---@return integer
local function new_bytes(value, seen)
  local storage = torch.isTensor(value) and value:storage()
  local key = storage and torch.pointer(storage) or type(value) == "table" and value
  if not key or seen[key] then return 0 end
  seen[key] = true
  local bytes = storage and storage:size() * storage:elementSize() or 0
  for _, item in pairs(storage and {} or value) do
    bytes = bytes + new_bytes(item, seen)
  end
  return bytes
end

---@param model nn.Module
---@param trains boolean
---@return number seconds of the forward pass
local function run(model, trains)
  model[trains and "training" or "evaluate"](model)
  local timer = torch.Timer()
  local output = model:forward(input)
  local seconds = timer:time().real
  if trains then model:backward(input, output:clone()) end
  return seconds
end

---@param trains boolean
---@return integer
local function ordinary_bytes(trains)
  local model = workload[1]()
  local before = new_bytes({ model, input }, {})
  run(model, trains)
  return new_bytes({ model, input }, {}) - before
end

print(
  ("%-12s %14s %14s %7s %16s"):format(
    name,
    "ordinary MiB",
    "compiled MiB",
    "share",
    "first forward, s"
  )
)
local ordinary = { [true] = ordinary_bytes(true), [false] = ordinary_bytes(false) }
for _, mode in ipairs({ "training", "recomputed", "evaluation" }) do
  local model, trains = workload[1](), mode ~= "evaluation"
  local compiled = nn.compile(model, { recompute = mode == "recomputed" and model.modules or nil })
  local seconds = run(compiled, trains)
  local bytes, usual = compiled:statistics().bytes, ordinary[trains]
  local row = "%-12s %14.1f %14.1f %6.1f%% %16.3f"
  print(row:format(mode, usual / 2 ^ 20, bytes / 2 ^ 20, 100 * bytes / usual, seconds))
end
