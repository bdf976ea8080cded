local torch = require("torch")
local views = require("spec.support.views")

local values, lines = views.values, views.lines

---Quicker than assert.same on long lists, and as strict.
local function expect(wanted, got)
  assert(#wanted == #got, ("%d items, not %d"):format(#got, #wanted))
  for i, item in ipairs(wanted) do
    if type(item) == "table" then
      expect(item, got[i])
    elseif item ~= got[i] then
      error(("item %d is %s, not %s"):format(i, got[i], item))
    end
  end
end

local function each(list, fn)
  local mapped = {}
  for i, item in ipairs(list) do
    mapped[i] = fn(item, i)
  end
  return mapped
end

local function fold(list, fn)
  local total = list[1]
  for i = 2, #list do
    total = fn(total, list[i])
  end
  return total
end

local function add(a, b)
  return a + b
end

local function stable_order(line, descending)
  local order = each(line, function(_, i)
    return i
  end)
  table.sort(order, function(a, b)
    if line[a] == line[b] then return a < b end
    return (line[a] > line[b]) == descending
  end)
  return order
end

---Runs `check(new, shape, dim, element)`, where new(low, high, shape?) makes a random view.
local function property(name, elements, check)
  it(name, function()
    for seed = 1, tonumber(os.getenv("REKINDLE_SEEDS")) or 60 do
      math.randomseed(seed)
      torch.manualSeed(seed)
      local shape, element = views.shape(), views.pick(elements)
      local function new(low, high, other)
        return views.random(element, other or shape, low, high)
      end
      local ok, why = pcall(check, new, shape, math.random(#shape), element)
      assert(ok, ("seed %d, %s %s: %s"):format(seed, element, table.concat(shape, "x"), why))
    end
  end)
end

local function resized(shape, dim, size)
  local other = { unpack(shape) }
  other[dim] = size
  return other
end

describe("on random views,", function()
  local wide = { "Int", "Long", "Float", "Double" }

  property("addcmul pairs elements, and writes only its own", views.types, function(new)
    local result, x, u, v = new(0, 0), new(0, 9), new(0, 5), new(0, 5)
    local us, vs = values(u), values(v)
    local wanted = each(values(x), function(value, i)
      return value + 2 * us[i] * vs[i]
    end)
    expect(wanted, values(result:addcmul(x, 2, u, v)))
    assert.equal(fold(wanted, add), fold(result:storage():totable(), add))
  end)

  property("copy converts between any types", views.types, function(new, shape)
    local x = new(0, 100)
    expect(values(x), values(views.random(views.pick(views.types), shape, 0, 0):copy(x)))
  end)

  property("a broadcast operand acts as if expanded", views.types, function(new, shape, dim)
    local x, y = new(0, 9), new(0, 9, resized(shape, dim, 1))
    local ys = values(y:expandAs(x))
    local wanted = each(values(x), function(value, i)
      return value < ys[i] and 1 or 0
    end)
    expect(wanted, values(x:lt(y)))
    expect(wanted, values(y:gt(x)))
  end)

  property("an overlapping operand is read before it is written", wide, function(new, shape, dim)
    local whole = new(0, 9, resized(shape, dim, shape[dim] + 1))
    local x, y = whole:narrow(dim, 2, shape[dim]), whole:narrow(dim, 1, shape[dim])
    local ys = values(y)
    local wanted = each(values(x), function(value, i)
      return value + ys[i]
    end)
    expect(wanted, values(x:add(y)))
  end)

  property("sums and dot products are exact", wide, function(new, shape, dim)
    local x, y = new(-9, 9), new(-9, 9)
    local sums = each(lines(x, dim), function(line)
      return fold(line, add)
    end)
    expect(sums, values(torch.sum(new(0, 0, resized(shape, dim, 1)), x, dim)))
    assert.equal(fold(sums, add), x:sum())
    local ys = values(y)
    local products = each(values(x), function(value, i)
      return value * ys[i]
    end)
    assert.equal(fold(products, add), x:dot(y))
  end)

  property("variances follow their definition", views.types, function(new, _, dim)
    local x = new(0, 99)
    local got = values(x:var(dim, true))
    for i, line in ipairs(lines(x, dim)) do
      local mean = fold(line, add) / #line
      local squares = each(line, function(value)
        return (value - mean) ^ 2
      end)
      assert(math.abs(fold(squares, add) / #line - got[i]) < 1e-3)
    end
  end)

  property("cumsum keeps a running total", wide, function(new, _, dim)
    local x = new(-9, 9)
    local wanted = lines(x, dim)
    for _, line in ipairs(wanted) do
      for i = 2, #line do
        line[i] = line[i] + line[i - 1]
      end
    end
    expect(wanted, lines(torch.cumsum(new(0, 0), x, dim), dim))
  end)

  property(
    "sort, topk, max and min take the first of equals",
    views.types,
    function(new, shape, dim)
      local x, descending =
        new(views.pick({ 0, -120 }), views.pick({ 3, 120 })), math.random(2) == 1
      local k, all = math.random(math.min(shape[dim], views.pick({ 5, 2000 }))), lines(x, dim)
      local function check(count, found, positions)
        local orders = each(all, function(line)
          return { unpack(stable_order(line, descending), 1, count) }
        end)
        expect(orders, lines(positions, dim))
        expect(values(x:gather(dim, positions)), values(found))
      end
      check(shape[dim], x:sort(dim, descending))
      check(k, x:topk(k, dim, descending))
      check(1, x[descending and "max" or "min"](x, dim))
      assert.equal(fold(values(x), math.max), x:max())
      assert.equal(fold(values(x), math.min), x:min())
    end
  )

  property("gather and index read by position", views.types, function(new, shape, dim)
    local x, count = new(0, 99), math.random(5)
    local index = views.random("Long", resized(shape, dim, count), 1, shape[dim])
    local picks = views.random("Int", { count }, 1, shape[dim])
    local function picked(positions_of)
      return each(lines(x, dim), function(line, i)
        return each(positions_of(i), function(position)
          return line[position]
        end)
      end)
    end
    local per_line = lines(index, dim)
    expect(
      picked(function(i)
        return per_line[i]
      end),
      lines(x:gather(dim, index), dim)
    )
    expect(
      picked(function()
        return values(picks)
      end),
      lines(x:index(dim, picks), dim)
    )
  end)

  property("index by falling positions reverses", views.types, function(new, shape, dim)
    local x, wanted = new(0, 9), {}
    for i, line in ipairs(lines(x, dim)) do
      wanted[i] = {}
      for j = 1, #line do
        wanted[i][j] = line[#line + 1 - j]
      end
    end
    expect(wanted, lines(x:index(dim, torch.LongTensor():range(shape[dim], 1, -1)), dim))
  end)

  property("indexAdd adds a repeated position each time", views.types, function(new, shape, dim)
    local x, added = new(0, 9), new(0, 9, resized(shape, dim, 6))
    local picks, wanted = views.random("Long", { 6 }, 1, shape[dim]), lines(x, dim)
    for i, line in ipairs(lines(added, dim)) do
      for j, position in ipairs(values(picks)) do
        wanted[i][position] = wanted[i][position] + line[j]
      end
    end
    expect(wanted, lines(x:indexAdd(dim, picks, added), dim))
  end)

  property("masks choose in row-major order", views.types, function(new, shape)
    local x, source, mask = new(0, 99), new(0, 99), views.random("Byte", shape, 0, 1)
    local chosen, copied, given = {}, values(x), values(source)
    for i, flag in ipairs(values(mask)) do
      if flag == 1 then
        chosen[#chosen + 1] = copied[i]
        copied[i] = given[#chosen]
      end
    end
    expect(chosen, values(x[mask]))
    expect(copied, values(x:maskedCopy(mask, source)))
  end)

  property("cat joins each line", views.types, function(new, shape, dim)
    local x, y = new(0, 99), new(0, 99, resized(shape, dim, 2))
    local wanted = lines(x, dim)
    for i, line in ipairs(lines(y, dim)) do
      table.insert(wanted[i], line[1])
      table.insert(wanted[i], line[2])
    end
    expect(wanted, lines(torch.cat(x, y, dim), dim))
  end)

  property("addmm multiplies rows by columns", wide, function(new, shape)
    local m, n, k = math.min(shape[1], 33), math.random(20), math.random(20)
    local a, b, c = new(-5, 5, { m, k }), new(-5, 5, { k, n }), new(-5, 5, { m, n })
    local wanted, rows, columns = lines(c, 2), lines(a, 2), lines(b, 1)
    for i, row in ipairs(wanted) do
      for j = 1, n do
        row[j] = 2 * row[j]
        for p = 1, k do
          row[j] = row[j] + 3 * rows[i][p] * columns[j][p]
        end
      end
    end
    expect(wanted, lines(c:addmm(2, 3, a, b), 2))
  end)
end)

describe("work shared among threads", function()
  it("gives what one thread gives", function()
    torch.manualSeed(1)
    local x, picks = torch.randn(301, 403):float(), torch.LongTensor(301):random(301)
    local function results(threads)
      torch.setnumthreads(threads)
      local sorted, order = x:sort(1)
      return {
        torch.Tensor({ x:sum(), x:max(), x:norm() }),
        x:t():contiguous(),
        x:sum(1),
        x:sum(2),
        x:cumsum(2),
        x:clone():indexAdd(1, picks, x),
        x:gather(1, order),
        sorted,
        (x:max(2)),
      }
    end
    local before = torch.getnumthreads()
    local alone, shared = results(1), results(3)
    torch.setnumthreads(before)
    for i, result in ipairs(alone) do
      assert(result:equal(shared[i]), "result " .. i)
    end
  end)
end)
