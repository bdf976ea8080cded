---`require("autograd.gradcheck")(options)` makes `check(f, params, ...)`, which compares the
---gradient of `f` with central differences.
require("autograd.operations.dispatch")
local checker = require("rekindle.options")
local grad = require("autograd.grad")
local native = require("autograd.native")
local nest = require("autograd.core.nest")
local torch = require("torch")

---@class autograd.CheckOptions
---@field randomizeInput? boolean check at a random point in (-1, 1) instead; true by default
---@field perturbation? number
---@field threshold? number for the difference, relative to the gradient if that is above 1

---@param options? autograd.CheckOptions
---@return fun(f: function, params: any, ...): boolean, string?
return function(options)
  options = options or {}
  checker.expect_known("gradcheck", options, checker.names("randomizeInput perturbation threshold"))
  return function(f, params, ...)
    -- Each parameter is a vector of its own, which can be perturbed without touching the caller's.
    local leaves, places = nest.flatten(params)
    local vectors, coarse = {}, false
    for i, leaf in ipairs(leaves) do
      if native.is_floating(leaf) and leaf:dim() > 0 then
        leaves[i] = leaf:clone()
        vectors[i], coarse = leaves[i]:view(-1), coarse or leaf:elementSize() < 8
      elseif type(leaf) == "number" then
        vectors[i] = torch.DoubleTensor({ leaf })
      end
      if vectors[i] and options.randomizeInput ~= false then vectors[i]:uniform(-1, 1) end
    end
    local step = options.perturbation or coarse and 1e-2 or 1e-6
    local threshold = options.threshold or coarse and 1e-2 or 1e-5

    local function point()
      for i, vector in pairs(vectors) do
        if type(leaves[i]) == "number" then leaves[i] = vector[1] end
      end
      return nest.unflatten(places, leaves)
    end
    local function loss(...)
      local value = f(point(), ...)
      return type(value) == "number" and value or value:sum()
    end

    local gradients = {}
    nest.map(function(place, g)
      gradients[place] = type(g) == "userdata" and g:view(-1) or { g }
    end, places, (grad(f)(point(), ...)))
    local ordered, paths = nest.flatten_with_paths(places)
    for n, place in ipairs(ordered) do
      local vector = vectors[place]
      for i = 1, vector and vector:size(1) or 0 do
        local saved, found = vector[i], gradients[place][i]
        vector[i] = saved + step
        local above = loss(...)
        vector[i] = saved - step
        local estimate = (above - loss(...)) / (2 * step)
        vector[i] = saved
        local agrees = math.abs(found - estimate) <= threshold * math.max(1, math.abs(estimate))
        if not agrees then
          local name = table.concat(nest.map(tostring, { "params", unpack(paths[n]) }), ".")
          local message = "element %d of %s has the gradient %.8g, but differences give %.8g"
          return false, message:format(i, name, found, estimate)
        end
      end
    end
    return true
  end
end
