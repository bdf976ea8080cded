-- The covariance matrix adaptation evolution strategy, with Nikolaus Hansen's constants. It needs
-- no gradient. The distribution is kept in double precision on the host, whatever the type of x.
local method = require("optim.method")
local tablex = require("pl.tablex")
local torch = require("torch")

local DEFAULTS = {
  sigma = 0.5,
  ftarget = -math.huge,
  min_iterations = 1,
  verb_disp = 0,
  popsize = method.OWN,
  maxEval = method.OWN,
}
local WORST_CONDITION, LEAST_SPREAD, LEAST_STEP = 1e7, 1e-12, 1e-11

---A normal distribution that learns from its ranked samples.
---@class optim.Strategy
---@field mean torch.Tensor
---@field sigma number the overall scale
---@field covariance torch.Tensor
---@field axes torch.Tensor its eigenvectors, in columns; renewed every few generations
---@field lengths torch.Tensor the roots of its eigenvalues
---@field stale integer generations since those were renewed
---@field generation integer
---@field population integer
---@field weights torch.Tensor of the better half of a generation, best first
---@field mass number how many equal samples the weights are worth
---@field scale_path torch.Tensor recent moves of the mean, whitened
---@field shape_path torch.Tensor recent moves of the mean
---@field rates table<string, number>
local Strategy = {}
Strategy.__index = Strategy

---@param start torch.Tensor
---@param sigma number
---@param population integer
---@return optim.Strategy
local function new_strategy(start, sigma, population)
  local n = start:nElement()
  local weights = torch.DoubleTensor():range(1, math.floor(population / 2))
  weights:log():mul(-1):add(math.log((population + 1) / 2))
  weights:div(weights:sum())
  local mass = 1 / weights:dot(weights)
  local rates = {
    scale_path = (mass + 2) / (n + mass + 5),
    shape_path = (4 + mass / n) / (n + 4 + 2 * mass / n),
    rank_one = 2 / ((n + 1.3) ^ 2 + mass),
  }
  rates.rank_mu = math.min(1 - rates.rank_one, 2 * (mass - 2 + 1 / mass) / ((n + 2) ^ 2 + mass))
  rates.sigma = rates.scale_path / (2 * mass / population + 0.3 + rates.scale_path)
  return setmetatable({
    mean = torch.DoubleTensor(n):copy(start),
    sigma = sigma,
    covariance = torch.DoubleTensor():eye(n),
    axes = torch.DoubleTensor():eye(n),
    lengths = torch.DoubleTensor(n):fill(1),
    stale = 0,
    generation = 0,
    population = population,
    weights = weights,
    mass = mass,
    scale_path = torch.DoubleTensor(n):zero(),
    shape_path = torch.DoubleTensor(n):zero(),
    rates = rates,
  }, Strategy)
end

---Draws a generation: a row for each member, as its offset from the mean in units of sigma.
---@return torch.Tensor
function Strategy:draw()
  local n = self.mean:size(1)
  if 10 * n * (self.rates.rank_one + self.rates.rank_mu) * self.stale > 1 then
    self.lengths, self.axes = torch.symeig(self.covariance, "V")
    self.lengths:cmax(0):sqrt()
    self.stale = 0
  end
  local draws = torch.DoubleTensor(self.population, n):normal(0, 1)
  return draws:cmul(self.lengths:view(1, n):expandAs(draws)) * self.axes:t()
end

---Fades a path and adds a move, weighted so that random moves leave its variance as it is.
---@param name "scale_path"|"shape_path"
---@param move torch.Tensor
---@param share number
function Strategy:extend(name, move, share)
  local rate = self.rates[name]
  self[name]:mul(1 - rate):add(share * math.sqrt(rate * (2 - rate) * self.mass), move)
end

---@param offsets torch.Tensor the rows that `draw` gave, best first
function Strategy:learn(offsets)
  local rates, n = self.rates, self.mean:size(1)
  local parents = offsets:narrow(1, 1, self.weights:size(1))
  local move = parents:t() * self.weights
  self.mean:add(self.sigma, move)
  self.generation, self.stale = self.generation + 1, self.stale + 1

  self:extend("scale_path", self.axes * (self.axes:t() * move):cdiv(self.lengths), 1)
  local speed = self.scale_path:dot(self.scale_path) / n
  -- While sigma is far too small, the long moves say nothing about the shape.
  local steady = speed / (1 - (1 - rates.scale_path) ^ (2 * self.generation)) < 2 + 4 / (n + 1)
  self:extend("shape_path", move, steady and 1 or 0)

  local withheld = steady and 0 or rates.shape_path * (2 - rates.shape_path)
  local weighted = torch.cmul(parents, self.weights:view(-1, 1):expandAs(parents))
  self.covariance:mul(1 - rates.rank_one * (1 - withheld) - rates.rank_mu)
  self.covariance:addr(rates.rank_one, self.shape_path, self.shape_path)
  self.covariance:addmm(rates.rank_mu, weighted:t(), parents)
  self.sigma = self.sigma * math.exp(math.min(0.6, rates.sigma * (speed - 1) / 2))
end

---Why further generations would not help, if so.
---@param ranked torch.Tensor the last generation's values, in order
---@return string?
function Strategy:stalled(ranked)
  local longest = self.lengths:max()
  if longest > WORST_CONDITION * self.lengths:min() then return "the covariance is degenerate" end
  if ranked[self.population] - ranked[1] < LEAST_SPREAD then return "the values are all equal" end
  if self.sigma * longest < LEAST_STEP then return "the steps have vanished" end
  return nil
end

---Searches around `x`, which it leaves as it is. Returns the best vector; the values at `x`, of
---each generation's best and of the best of all; and the number of evaluations.
local search = method.define("cmaes", DEFAULTS, function(call, x, settings)
  local opfunc, n = call.opfunc, x:nElement()
  local population = call:number("popsize", 4 + math.floor(3 * math.log(n)))
  local budget = call:number("maxEval", 1000 * n * n)
  if population < 2 then call:fail("popsize must be at least 2, got %g", population) end
  if settings.sigma <= 0 then call:fail("sigma must be positive, got %g", settings.sigma) end

  local strategy = new_strategy(x, settings.sigma, population)
  local values, best, least = { (opfunc(x)) }, x.new(n):copy(x), math.huge
  local fitness, evaluations = torch.DoubleTensor(population), 0
  repeat
    local offsets = strategy:draw()
    local members = strategy.mean:repeatTensor(population, 1):add(strategy.sigma, offsets):typeAs(x)
    for i = 1, population do
      fitness[i] = opfunc(members[i]:viewAs(x))
    end
    local ranked, order = fitness:sort()
    strategy:learn(offsets:index(1, order))
    values[#values + 1], evaluations = ranked[1], evaluations + population
    if ranked[1] < least then
      best, least = members[order[1]]:clone(), ranked[1]
    end

    local reason = evaluations >= budget and "stopped at maxEval"
      or ranked[1] <= settings.ftarget and "reached ftarget"
      or strategy:stalled(ranked)
    local done = reason and strategy.generation >= settings.min_iterations
    if settings.verb_disp > 0 and (done or strategy.generation % settings.verb_disp == 0) then
      local progress = "<optim.cmaes> %d evaluations, sigma %.2e, best value %g"
      print(progress:format(evaluations, strategy.sigma, least) .. (done and ": " .. reason or ""))
    end
  until done
  values[#values + 1] = least
  return best, values, evaluations
end)

---It keeps no state. As in Torch7, `state` may hold settings, which win over those of `config`.
---@type optim.Method
local function cmaes(opfunc, x, config, state)
  return search(opfunc, x, tablex.union(config or {}, state or {}))
end

method.settings_of[cmaes] = DEFAULTS
return cmaes
