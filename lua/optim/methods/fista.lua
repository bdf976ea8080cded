-- Proximal gradient descent with backtracking (ISTA), and its accelerated form (FISTA).
local method = require("optim.method")

local DEFAULTS = {
  L = 0.1,
  Lstep = 1.5,
  maxiter = 50,
  maxline = 20,
  errthres = 1e-4,
  doFistaUpdate = method.MANUAL,
  verbose = method.MANUAL,
}
local start_call = method.starter("FistaLS", DEFAULTS)

---Takes a proximal step from `y` into `call.x`, and raises `settings.L` until the quadratic model
---bounds the function there. If `maxline` raises are not enough, `call.x` becomes `fallback`.
---@param call optim.Call
---@param proximal fun(x: torch.Tensor, L: number)
---@param y torch.Tensor
---@param fallback torch.Tensor
---@return integer tries, number bound
local function backtrack(call, proximal, y, fallback)
  local x, settings, move = call.x, call.settings, call:buffer("ply")
  local smooth = call.opfunc --[[@as function]]
  local value, gradient = smooth(y, "dx")
  call:check_fits(gradient, "the gradient")
  local tries = 0
  while true do
    tries = tries + 1
    proximal(x:add(y, -1 / settings.L, gradient), settings.L)
    move:add(x, -1, y)
    local bound = value + gradient:dot(move) + settings.L / 2 * move:dot(move)
    if smooth(x) <= bound then return tries, bound end
    if tries > settings.maxline then
      x:copy(fallback)
      return tries, bound
    end
    settings.L = settings.L * settings.Lstep
  end
end

---Minimises f + g, starting from the origin. `params.L` keeps the last bound on the curvature.
---@param f fun(x: torch.Tensor, mode?: "dx"): number, torch.Tensor? the smooth part
---@param g fun(x: torch.Tensor): number the other part
---@param pl fun(x: torch.Tensor, L: number) applies the proximal operator of g / L in place
---@param xinit torch.Tensor gives the shape, and receives the solution
---@param params? table
---@return torch.Tensor solution, table[] history
return function(f, g, pl, xinit, params)
  local call = start_call(f, xinit, params)
  local x, settings, config = xinit, call.settings, call.config
  local y, previous = call:buffer("y"):zero(), call:buffer("xkm"):zero()
  local history, t = {}, 1
  for iteration = 1, settings.maxiter do
    local tries, bound = backtrack(call, pl, y, previous)
    local next_t = (1 + math.sqrt(1 + 4 * t * t)) / 2
    local momentum = call:flag("doFistaUpdate") and (t - 1) / next_t or 0
    y:add(x, -1, previous):mul(momentum):add(x)
    previous:copy(x)
    t, config.L = next_t, settings.L

    local entry = { nline = tries, L = settings.L, Q = bound, Fply = f(y), Gply = g(y) }
    entry.F = entry.Fply + entry.Gply
    if config.verbose then
      entry.xk, entry.y = x:clone(), y:clone()
    end
    call:report(("iteration %d: F = %g, L = %g"):format(iteration, entry.F, entry.L))
    history[iteration] = entry
    local before = history[iteration - 1]
    if before and math.abs(entry.F - before.F) <= settings.errthres then break end
  end
  x:copy(y)
  return y, history
end
