local gpu = require("spec.support.gpu")
local torch = require("torch")

local integer_types = { "Byte", "Char", "Short", "Int", "Long" }

local function compare_layouts(shapes, compute)
  for _, sizes in ipairs(shapes) do
    for _, x in ipairs(gpu.layouts(unpack(sizes))) do
      gpu.compare(compute, x)
    end
  end
end

local function along_each_dimension(shapes, compute)
  compare_layouts(shapes, function(x)
    local results = {}
    for dim = 1, x:dim() do
      results[dim] = { compute(x, dim) }
    end
    return results
  end)
end

local function compare_integers(x, compute)
  for _, element in ipairs(integer_types) do
    local host = x:type("torch." .. element .. "Tensor")
    gpu.agree({ compute(host:clone()) }, { compute(host["cuda" .. element](host)) }, 0, element)
  end
end

-- Lines shorter than a warp, between powers of two, and long enough to be cut into parts.
local line_shapes = { { 1 }, { 3, 5 }, { 67, 2, 9 }, { 2, 300 }, { 9001 }, { 1100, 9 } }

gpu.describe("the elementwise kernel", function()
  local unary = "abs sign neg cinv exp sin cos tan atan sinh cosh tanh sigmoid floor ceil round "
    .. "trunc frac sqrt rsqrt log log1p asin acos"
  for name in unary:gmatch("%w+") do
    it("computes " .. name .. ", NaN where it is undefined", function()
      local x = torch.rand(7, 3):mul(1.8):add(-0.9)
      gpu.compare(function(y)
        return torch[name](y), torch[name](y:t())
      end, x)
    end)
  end

  for name in ("add cmul cdiv cmax cmin cfmod cremainder atan2 lt le gt ge eq ne"):gmatch("%w+") do
    it("computes " .. name .. " of two layouts, and of a broadcast row", function()
      gpu.compare(function(x, u)
        return torch[name](x, x), torch[name](x, u:t()), torch[name](x, u:select(2, 1))
      end, torch.randn(5, 7), torch.rand(7, 5):add(1))
    end)
  end

  it("covers every element, whatever the length, alignment and strides", function()
    compare_layouts({ { 1 }, { 3 }, { 4 }, { 1023 }, { 1029 }, { 3, 1, 5, 2, 7 } }, function(x)
      return torch.addcmul(x, 2, x, x + 1), x:mul(3), x.new(x:storage())
    end)
  end)

  it("wraps and divides integers as the CPU does", function()
    compare_integers(torch.range(-60, 200, 7), function(x)
      return x * 5, x / 3, torch.remainder(x, 7), torch.pow(x, 2), torch.bitxor(x, 9), x:abs()
    end)
  end)

  it("converts between all element types", function()
    local x = torch.Tensor({ 0, 1.5, -2.75, 100.25, 300, -70000, 1e-6 })
    for from in ("Byte Char Short Int Long Float Double Half"):gmatch("%a+") do
      for to in ("Byte Char Short Int Long Float Double Half"):gmatch("%a+") do
        local host = x:type("torch." .. from .. "Tensor")
        local there = host["cuda" .. from:gsub("Float", "")](host)
        local converted = there["cuda" .. to:gsub("Float", "")](there)
        gpu.agree(host:type("torch." .. to .. "Tensor"), converted, 0, from .. " to " .. to)
      end
    end
  end)

  it("keeps all 64 bits of a Long", function()
    local x = torch.LongTensor({ 2 ^ 60 }):cudaLong():add(1)
    assert.equal(1, x:index(1, torch.LongTensor({ 1 })):cumsum():add(-2 ^ 60)[1])
  end)
end)

gpu.describe("reductions", function()
  it("sum along each dimension", function()
    along_each_dimension(line_shapes, torch.sum)
  end)

  it("fold whole tensors", function()
    compare_layouts(line_shapes, function(x)
      return x:sum(), x:max(), x:min(), x:norm(), x:dot(x), x:mul(0.01):add(1):prod()
    end)
  end)

  it("keep a long float sum accurate", function()
    assert.near(1e5, torch.CudaTensor(1e6):fill(0.1):sum(), 0.1)
  end)

  it("pass NaN on", function()
    local x = torch.randn(3, 40)
    x[2][17], x[2][30] = 0 / 0, 0 / 0
    gpu.compare(function(y)
      return y:max(), y:min(), { y:max(2) }, { y:min(2) }, { y:sort(2) }, { y:sort(2, true) }
    end, x)
  end)

  it("work on integers", function()
    compare_integers(torch.range(-50, 126):view(3, 59), function(x)
      return x:sum(), x:sum(1), x:max(), { x:min(2) }, x:cumsum(2), { x:sort(2, true) }
    end)
  end)
end)

gpu.describe("kernels along lines", function()
  it("find the first largest and smallest", function()
    along_each_dimension(line_shapes, function(x, dim)
      local ties = torch.floor(x)
      return { ties:max(dim) }, { ties:min(dim) }
    end)
  end)

  it("make running sums and products", function()
    along_each_dimension(line_shapes, function(x, dim)
      return x:cumsum(dim), torch.sign(x):cumprod(dim)
    end)
  end)

  it("sort stably, both ways", function()
    along_each_dimension({ { 1 }, { 5, 64 }, { 65, 3 }, { 1000 } }, function(x, dim)
      local ties = torch.floor(x * 4)
      return { ties:sort(dim) }, { ties:sort(dim, true) }
    end)
  end)

  it("take the top k", function()
    compare_layouts({ { 6, 200 } }, function(x)
      return x:topk(5, 2, true, true)
    end)
  end)

  it("select by a mask", function()
    compare_layouts({ { 7, 3 }, { 20001 } }, function(x)
      return x[x:gt(0.5)], x:gt(0):nonzero()
    end)
  end)
end)

gpu.describe("indexing", function()
  for _, length in ipairs({ 5, 150 }) do
    it(("gathers and adds %d slices, some twice"):format(length), function()
      local index = torch.LongTensor(length):random(4)
      along_each_dimension({ { 4, 6, 5 } }, function(x, dim)
        local picked = x:index(dim, index)
        return picked, x:clone():indexAdd(dim, index, picked)
      end)
      compare_integers(torch.range(1, 12):view(4, 3), function(x)
        return x:indexAdd(1, index, x:index(1, index))
      end)
    end)

    it(("gathers and scatters %d elements a line"):format(length), function()
      local index = select(2, torch.rand(3, length):sort(2))
      compare_layouts({ { 3, length } }, function(x)
        return x:gather(2, index), x:clone():scatter(2, index, x)
      end)
    end)
  end

  it("makes ranges", function()
    gpu.agree(torch.range(-3, 400, 0.25), torch.CudaTensor():range(-3, 400, 0.25), 0)
  end)
end)

gpu.describe("matrix products", function()
  it("take either operand, and the result, transposed or narrowed", function()
    for _, a in ipairs(gpu.layouts(5, 7)) do
      for _, b in ipairs(gpu.layouts(7, 3)) do
        gpu.compare(function(x, y, c)
          return x * y, c:narrow(2, 2, 5):t():addmm(0.5, 2, x, y), c
        end, a, b, torch.randn(3, 8))
      end
    end
  end)

  it("take vectors, batches and a repeated matrix", function()
    gpu.compare(function(a, b, v)
      local repeated = b:narrow(1, 1, 1):expandAs(b)
      return torch.bmm(a, b), torch.bmm(a, repeated), a[1] * v, torch.ger(v, v)
    end, torch.randn(4, 2, 3), torch.randn(4, 3, 5), torch.randn(3))
  end)

  it("ignore what the result held", function()
    local a = torch.ones(2, 2):cuda()
    assert.equal(8, torch.CudaTensor(2, 2):fill(0 / 0):mm(a, a):sum())
  end)

  it("work on integers", function()
    compare_integers(torch.range(1, 12):view(3, 4), function(x)
      return x * x:t()
    end)
  end)
end)

gpu.describe("random numbers", function(cutorch)
  local moments = {
    uniform = { { 1, 3 }, 2, 1 / 3 },
    normal = { { 1, 2 }, 1, 4 },
    bernoulli = { { 0.25 }, 0.25, 0.25 * 0.75 },
    exponential = { { 2 }, 0.5, 0.25 },
    geometric = { { 0.5 }, 2, 2 },
    random = { { 1, 6 }, 3.5, 35 / 12 },
  }
  for name, expected in pairs(moments) do
    it("have the mean and variance of " .. name, function()
      cutorch.manualSeed(1)
      for _, x in ipairs({ torch.CudaTensor(50001), torch.CudaDoubleTensor(50001) }) do
        x[name](x, unpack(expected[1]))
        gpu.agree({ expected[2], expected[3] }, { x:double():mean(), x:double():var() }, 0.04)
      end
    end)
  end

  it("have the quartiles of cauchy", function()
    local sorted = torch.CudaTensor(20000):cauchy(1, 2):float():sort()
    gpu.agree({ -1, 3 }, { sorted[5000], sorted[15000] }, 0.25)
  end)

  it("stay below the upper end of a uniform range", function()
    assert.is_true(torch.CudaTensor(5000):uniform(2 ^ 23, 2 ^ 23 + 2):max() < 2 ^ 23 + 2)
  end)
end)

gpu.describe("the generator", function(cutorch)
  it("is Philox4x32-10, by its published answer for a key and counter of 0", function()
    cutorch.manualSeed(0)
    local drawn = torch.CudaDoubleTensor(1024):uniform(0, 2 ^ 32):double()
    local words = { drawn[1], drawn[257], drawn[513], drawn[769] }
    assert.same({ 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8 }, words)
  end)
end, "plugin")
