-- Evolutionary methods, which need no gradient.
local method = require("optim.method")
local tablex = require("pl.tablex")
local torch = require("torch")

local evolution = {}

-- Differential evolution, in its best/1/bin form

local DE = {
  scaleFactor = 0.5,
  crossoverRate = 0.9,
  minRegion = -30,
  maxRegion = 30,
  popsize = method.MANUAL,
  maxFEs = method.MANUAL,
}
local MEMBERS_PER_PARAMETER, GENERATIONS = 10, 100

---Fills each row of `children` with a mix of that member and a mutation of the best one.
---@param children torch.Tensor
---@param members torch.Tensor
---@param best torch.Tensor
---@param generator torch.Generator
---@param settings table<string, number>
local function breed(children, members, best, generator, settings)
  local count, width = members:size(1), members:size(2)
  local inherited = torch.ByteTensor(count, width):bernoulli(generator, 1 - settings.crossoverRate)
  for i = 1, count do
    -- Two distinct members other than this one, as offsets from it around the population.
    local first, second = torch.random(generator, count - 1), torch.random(generator, count - 2)
    if second >= first then second = second + 1 end
    local from, to = members[(i + first - 1) % count + 1], members[(i + second - 1) % count + 1]
    children[i]:add(to, -1, from):mul(settings.scaleFactor):add(best)
    inherited[i][torch.random(generator, width)] = 0
  end
  children:maskedCopy(inherited, members:maskedSelect(inherited))
end

---Searches from a population spread over [minRegion, maxRegion]; `x` gives only the size and type.
---Returns the best vector, and a tensor of all `maxFEs` values. Every call makes the same draws.
evolution.de = method.define("de", DE, function(call, x, settings)
  local width = x:nElement()
  local count = call:number("popsize", MEMBERS_PER_PARAMETER * width)
  local budget = call:number("maxFEs", GENERATIONS * count)
  if count < 3 then call:fail("popsize must be at least 3, got %g", count) end
  if budget < count then call:fail("maxFEs is %g, less than the popsize of %g", budget, count) end

  local generator = torch.Generator()
  torch.manualSeed(generator, 1)
  local children = torch.DoubleTensor(count, width)
  children:uniform(generator, settings.minRegion, settings.maxRegion)
  local members, fitness, best, values = children:clone(), {}, 1, {}
  for evaluation = 1, budget do
    local i = (evaluation - 1) % count + 1
    if i == 1 and evaluation > 1 then
      breed(children, members, members[best], generator, settings)
    end
    local value = call.opfunc(children[i]:typeAs(x))
    values[evaluation] = value
    fitness[i] = fitness[i] or math.huge
    if value <= fitness[i] then
      members[i], fitness[i] = children[i], value
      if value < fitness[best] then best = i end
    end
  end
  return x.new(width):copy(members[best]), x.new(values)
end)

-- CMA-ES, with Nikolaus Hansen's constants. The distribution is kept in double precision on the
-- host, whatever the type of x.

local CMAES = {
  sigma = 0.5,
  ftarget = -math.huge,
  min_iterations = 1,
  verb_disp = 0,
  popsize = method.MANUAL,
  maxEval = method.MANUAL,
}
local MAX_CONDITION, MIN_SPREAD, MIN_STEP = 1e7, 1e-12, 1e-11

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
---@field mu_eff number the effective sample size of the weights
---@field sigma_path torch.Tensor recent moves of the mean, whitened
---@field covariance_path torch.Tensor recent moves of the mean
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
  local mu_eff = 1 / weights:dot(weights)
  local rates = {
    sigma_path = (mu_eff + 2) / (n + mu_eff + 5),
    covariance_path = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n),
    rank_one = 2 / ((n + 1.3) ^ 2 + mu_eff),
  }
  rates.rank_mu =
    math.min(1 - rates.rank_one, 2 * (mu_eff - 2 + 1 / mu_eff) / ((n + 2) ^ 2 + mu_eff))
  rates.sigma = rates.sigma_path / (2 * mu_eff / population + 0.3 + rates.sigma_path)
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
    mu_eff = mu_eff,
    sigma_path = torch.DoubleTensor(n):zero(),
    covariance_path = torch.DoubleTensor(n):zero(),
    rates = rates,
  }, Strategy)
end

---Draws a generation: a row for each member, as its offset from the mean in units of sigma.
---@return torch.Tensor
function Strategy:sample()
  local n = self.mean:size(1)
  if 10 * n * (self.rates.rank_one + self.rates.rank_mu) * self.stale > 1 then
    self.lengths, self.axes = torch.symeig(self.covariance, "V")
    self.lengths:cmax(0):sqrt()
    self.stale = 0
  end
  local draws = torch.DoubleTensor(self.population, n):normal(0, 1)
  return draws:cmul(self.lengths:view(1, n):expandAs(draws)) * self.axes:t()
end

---Decays an evolution path and adds a move, scaled so that random moves keep its variance.
---@param name "sigma_path"|"covariance_path"
---@param move torch.Tensor
---@param weight number
function Strategy:update_path(name, move, weight)
  local rate = self.rates[name]
  self[name]:mul(1 - rate):add(weight * math.sqrt(rate * (2 - rate) * self.mu_eff), move)
end

---@param offsets torch.Tensor the rows that `sample` gave, best first
function Strategy:update(offsets)
  local rates, n = self.rates, self.mean:size(1)
  local parents = offsets:narrow(1, 1, self.weights:size(1))
  local move = parents:t() * self.weights
  self.mean:add(self.sigma, move)
  self.generation, self.stale = self.generation + 1, self.stale + 1

  self:update_path("sigma_path", self.axes * (self.axes:t() * move):cdiv(self.lengths), 1)
  local speed = self.sigma_path:dot(self.sigma_path) / n
  -- While sigma is far too small, the long moves say nothing about the shape.
  local steady = speed / (1 - (1 - rates.sigma_path) ^ (2 * self.generation)) < 2 + 4 / (n + 1)
  self:update_path("covariance_path", move, steady and 1 or 0)

  local withheld = steady and 0 or rates.covariance_path * (2 - rates.covariance_path)
  local weighted = torch.cmul(parents, self.weights:view(-1, 1):expandAs(parents))
  self.covariance:mul(1 - rates.rank_one * (1 - withheld) - rates.rank_mu)
  self.covariance:addr(rates.rank_one, self.covariance_path, self.covariance_path)
  self.covariance:addmm(rates.rank_mu, weighted:t(), parents)
  self.sigma = self.sigma * math.exp(math.min(0.6, rates.sigma * (speed - 1) / 2))
end

---Why further generations would not help, if so.
---@param ranked torch.Tensor the last generation's values, in order
---@return string?
function Strategy:stalled(ranked)
  local longest = self.lengths:max()
  if longest > MAX_CONDITION * self.lengths:min() then return "the covariance is degenerate" end
  if ranked[self.population] - ranked[1] < MIN_SPREAD then return "the values are all equal" end
  if self.sigma * longest < MIN_STEP then return "the steps have vanished" end
  return nil
end

---Searches around `x`, which it leaves as it is. Returns the best vector; the values at `x`, of
---each generation's best and of the best of all; and the number of evaluations.
local search = method.define("cmaes", CMAES, function(call, x, settings)
  local opfunc, n = call.opfunc, x:nElement()
  local population = call:number("popsize", 4 + math.floor(3 * math.log(n)))
  local budget = call:number("maxEval", 1000 * n * n)
  if population < 2 then call:fail("popsize must be at least 2, got %g", population) end
  if settings.sigma <= 0 then call:fail("sigma must be positive, got %g", settings.sigma) end

  local strategy = new_strategy(x, settings.sigma, population)
  local values, best, least = { (opfunc(x)) }, x.new(n):copy(x), math.huge
  local fitness, evaluations = torch.DoubleTensor(population), 0
  repeat
    local offsets = strategy:sample()
    local members = strategy.mean:repeatTensor(population, 1):add(strategy.sigma, offsets):typeAs(x)
    for i = 1, population do
      fitness[i] = opfunc(members[i]:viewAs(x))
    end
    local ranked, order = fitness:sort()
    strategy:update(offsets:index(1, order))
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
function evolution.cmaes(opfunc, x, config, state)
  return search(opfunc, x, tablex.union(config or {}, state or {}))
end

method.settings_of[evolution.cmaes] = CMAES

return evolution
