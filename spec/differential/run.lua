-- Draws models around each class of nn, and checks that every way to run one gives one answer.
-- usage, at the root: [REKINDLE_SEEDS=FIRST[-LAST]] [REKINDLE_CLASSES=PATTERNS] th run.lua
local cases = require("spec.differential.cases")
local checks = require("spec.differential.checks")
local distributed = require("rekindle.distributed")
local exported = require("spec.differential.exported")
local models = require("spec.differential.models")
local routes = require("spec.differential.routes")
local steps = require("spec.differential.steps")
local torch = require("torch")

local first, last = (os.getenv("REKINDLE_SEEDS") or "1-2"):match("^(%d+)%-?(%d*)$")
assert(first, "REKINDLE_SEEDS must be a number, or a range such as 1-100")

torch.setnumthreads(1)
jit.off() -- Each model runs too briefly for compiling its Lua to pay.
io.stdout:setvbuf("line")
rawset(_G, "print", function() end) -- Some layers print.

local rank, ranks = distributed.init()
if ranks > 1 then checks = checks.on_ranks end

local count, failures = 0, 0

local function report(class, seed, text)
  failures = failures + 1
  io.write(("REKINDLE_CLASSES='^%s$' REKINDLE_SEEDS=%d\n  %s\n"):format(class, seed, text))
end

local function brief(message)
  return (tostring(message):gsub("stack traceback:.*", ""):gsub("%s+", " "):sub(-400))
end

local function kind_of(message)
  return brief(message):gsub("%S*%d%S*", ""):sub(-30)
end

-- The first check of a list that fails, and its message.
local function first_failure(case, list)
  local ran, want = pcall(cases.within, case, steps.run, routes.plain)
  if not ran then return routes.plain, want end
  for _, check in ipairs(list) do
    local holds, message = pcall(cases.within, case, check[2], want)
    if not holds then return check, message end
  end
end

local function try(class, seed)
  local case = cases.draw(class, seed)
  local check, original = first_failure(case, checks)
  if not check then return end
  local alone = check == routes.plain and {} or { check }
  cases.shrink(case, function()
    local failed, message = first_failure(case, alone)
    return failed == check and kind_of(message) == kind_of(original)
  end)
  local message = brief(select(2, first_failure(case, alone)))
  report(class, seed, ("%s: %s\n  %s"):format(check[1], message, cases.describe(case)))
end

local function is_chosen(class)
  for pattern in (os.getenv("REKINDLE_CLASSES") or "."):gmatch("%S+") do
    if class:find(pattern) then return true end
  end
end

for seed = tonumber(first), tonumber(last) or tonumber(first) do
  for _, class in ipairs(models.classes) do
    if is_chosen(class) then
      count = count + 1
      local ran, message = pcall(try, class, seed)
      if not ran then report(class, seed, brief(message)) end
    end
  end
end

exported.stop()
if rank == 1 then io.write(("%d models, %d failures\n"):format(count, failures)) end
os.exit(failures == 0 and count > 0 and 0 or 1, true)
