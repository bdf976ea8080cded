local image = require("image")
local torch = require("torch")

local T = torch.DoubleTensor

local function assert_pixels(expected, actual, tolerance)
  expected = torch.isTensor(expected) and expected or T(expected)
  assert.same(expected:size():totable(), actual:size():totable())
  local difference = (expected:double() - actual:double()):abs():max()
  assert(difference <= (tolerance or 1e-6), "got\n" .. tostring(actual))
end

local function square()
  return T({ { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } })
end

describe("image.vflip", function()
  it("fills a given result, also once LuaJIT has compiled it", function()
    local result = T(2, 1)
    for i = 1, 2000 do
      image.vflip(result, T({ { 0 }, { i } }))
      assert(result[1][1] == i, i)
    end
  end)
end)

describe("image.translate", function()
  it("keeps the shape of a LongTensor", function()
    assert_pixels({ { 0, 1, 2 } }, image.translate(torch.LongTensor({ { 1, 2, 3 } }), 1, 0))
  end)
end)

describe("image.scale", function()
  it("enlarges with the corners kept, and shrinks by averaging areas", function()
    assert_pixels({ { 0, 1, 2, 3 }, { 0, 1, 2, 3 } }, image.scale(T({ { 0, 3 } }), 4, 2))
    assert_pixels(
      { { (1 + 4 / 2) / 1.5 }, { (4 / 2 + 7) / 1.5 } },
      image.scale(T({ { 1 }, { 4 }, { 7 } }), 1, 2)
    )
  end)

  it("has a nearest and a cubic mode", function()
    assert_pixels({ { 1, 1, 2, 2 } }, image.scale(T({ { 1, 2 } }), 4, 1, "simple"))
    assert_pixels(
      { { 0, 0.375, 1, 2.25, 4, 6.375, 9 } },
      image.scale(T({ { 0, 1, 4, 9 } }), 7, 1, "bicubic")
    )
  end)

  it("rounds bytes", function()
    assert.same({ { 0, 128, 255 } }, image.scale(torch.ByteTensor({ { 0, 255 } }), 3, 1):totable())
  end)

  it("reads sizes", function()
    local sizes = {
      [20] = { 10, 20 },
      ["20"] = { 10, 20 },
      ["^20"] = { 20, 40 },
      ["5x7"] = { 7, 5 },
      ["*0.5"] = { 2, 4 },
      ["*3/2"] = { 6, 12 },
    }
    for size, expected in pairs(sizes) do
      assert.same(
        { 3, unpack(expected) },
        image.scale(torch.zeros(3, 4, 8), size, "simple"):size():totable()
      )
    end
    assert.matches("expected a size", select(2, pcall(image.scale, square(), "big")))
  end)

  it("fills a result that is a view, even of the source", function()
    local picture = square()
    image.scale(picture[{ { 1, 2 }, { 1, 2 } }], picture, "simple")
    assert_pixels(square(), picture)
    image.scale(picture:t(), picture)
    assert_pixels(square():t(), picture)
  end)
end)

describe("image's geometry", function()
  it("crops by corners or by place, into a copy", function()
    local picture = square()
    assert_pixels({ { 2, 3 } }, image.crop(picture, 1, 0, 3, 1))
    assert_pixels({ { 5 } }, image.crop(picture, "c", 1, 1))
    assert_pixels({ { 8, 9 } }, image.crop(picture, "br", 2, 1))
    assert_pixels({ { 4, 5 } }, image.crop(T(1, 2), picture, 0, 1))
    assert_pixels({ { 3 } }, image.crop(T(1, 1), picture, 0, 0, 2, 2))
    image.crop(picture, 0, 0, 3, 3):zero()
    assert_pixels(square(), picture)
    assert.matches(
      "3x1 at %(1, 0%) does not lie in an image of 3x3",
      select(2, pcall(image.crop, picture, 1, 0, 4, 1))
    )
  end)

  it("translates and flips, in place too", function()
    assert_pixels({ { 0, 4, 5 }, { 0, 7, 8 }, { 0, 0, 0 } }, image.translate(square(), 1, -1))
    assert_pixels({ { 7, 8, 9 }, { 4, 5, 6 }, { 1, 2, 3 } }, image.vflip(square()))
    local picture = T({ { { 1, 2, 3 } } })
    image.hflip(picture, picture)
    assert_pixels({ { { 3, 2, 1 } } }, picture)
  end)

  it("rotates anticlockwise, with blank corners", function()
    for _, mode in ipairs({ "simple", "bilinear" }) do
      assert_pixels(
        { { 3, 6, 9 }, { 2, 5, 8 }, { 1, 4, 7 } },
        image.rotate(square(), math.pi / 2, mode)
      )
      assert.equal(0, image.rotate(torch.ones(9, 9), math.pi / 4, mode)[1][1])
    end
  end)

  for _, mode in ipairs({ "simple", "bilinear", "bicubic", "lanczos" }) do
    it("keeps a constant image constant up to its edges, in " .. mode, function()
      for _, kind in ipairs({ "ByteTensor", "IntTensor", "FloatTensor" }) do
        local grey = torch[kind](6, 6):fill(100)
        assert_pixels(grey, image.warp(grey, T(2, 6, 6):fill(0.4), mode), 1e-4)
        assert_pixels(grey, image.affinetransform(grey, T({ { 1, 0.3 }, { 0, 2 } }), mode), 1e-4)
        assert_pixels(grey, image.rotate(grey, 0.05, mode), 1e-4)
      end
    end)

    it("spreads no infinity to pixels that it only moves, in " .. mode, function()
      local depths = T({ { 1, math.huge, 3 } })
      assert.same(depths:totable(), image.warp(depths, T(2, 1, 3):zero(), mode):totable())
      if mode ~= "lanczos" then assert.equal(1, image.scale(depths, 5, 1, mode)[1][1]) end
    end)

    it("pads no edge in a half turn, in " .. mode, function()
      local cos, sin = math.cos(math.pi), math.sin(math.pi)
      local turn = T({ { cos, 4 * sin }, { -4 * sin, cos } })
      local turned = image.affinetransform(square(), turn, mode, T(2):zero(), "pad", -1)
      assert_pixels({ { 9, 8, 7 }, { 6, 5, 4 }, { 3, 2, 1 } }, turned)
    end)
  end

  it("warps by offsets or places, clamping or padding", function()
    local row, field = T({ { 10, 20, 40 } }), T({ { { 0, 0, 0 } }, { { 0.5, 0.5, 0.5 } } })
    assert_pixels({ { 15, 30, 40 } }, image.warp(row, field))
    assert_pixels({ { 15, 30, -1 } }, image.warp(row, field, "bilinear", true, "pad", -1))
    assert_pixels({ { 20, 20, 20 } }, image.warp(row, field, "simple", false))
    for _, mode in ipairs({ "bicubic", "lanczos" }) do
      assert_pixels(square(), image.warp(square(), T(2, 3, 3):zero(), mode))
    end
    assert_pixels({ { 0, 0, 0 } }, image.warp(row, field:fill(0 / 0)))
  end)

  it("applies a matrix about the centre", function()
    assert_pixels(square():t(), image.affinetransform(square(), T({ { 0, 1 }, { 1, 0 } })))
    local moved = image.affinetransform(square(), torch.eye(2), "simple", T({ 1, 0 }), "pad")
    assert_pixels(image.translate(square(), 0, 1), moved)
  end)

  it("unrolls about the centre", function()
    local picture = torch.range(1, 16):view(1, 4, 4)
    assert_pixels({ 11, 11, 15, 15 }, image.polar(picture)[1][1])
    assert.equal(15, image.logpolar(picture)[1][1][1])
  end)
end)

describe("image's colours", function()
  local orange = T({ 1, 0.5, 0 }):view(3, 1, 1)

  for space, expected in pairs({
    yuv = { 0.5925, -0.29156, 0.357505 },
    hsv = { 1 / 12, 1, 1 },
    hsl = { 1 / 12, 1, 0.5 },
    lab = { 66.956, 43.07, 73.96 },
  }) do
    it("go to " .. space .. " and back", function()
      assert_pixels(
        expected,
        image["rgb2" .. space](orange):view(3),
        space == "lab" and 0.02 or 1e-9
      )
      torch.manualSeed(1)
      local picture = T(3, 9, 9):uniform()
      assert_pixels(picture, image[space .. "2rgb"](image["rgb2" .. space](picture)), 2e-3)
    end)
  end

  it("give luminance in bytes too, but not YUV", function()
    local bytes = torch.ByteTensor({ 255, 100, 0 }):view(3, 1, 1)
    assert.same({ { { 135 } } }, image.rgb2y(bytes):totable())
    assert.matches(
      "image.rgb2yuv: expected a Float or Double",
      select(2, pcall(image.rgb2yuv, bytes))
    )
  end)

  it("come in maps", function()
    assert_pixels(
      { { 0, 0.5, 1 }, { 0.5, 1, 0.5 }, { 1, 0.5, 0 }, { 0.5, 0, 0 } },
      image.jetColormap(4)
    )
    assert_pixels(image.jetColormap(4):t(), image.y2jet(torch.range(1, 4))[{ {}, 1 }])
    assert_pixels({ 0.65, 0.35, 0.35 }, image.colormap(2)[1])
  end)
end)

describe("image's filters", function()
  it("make Gaussian and Laplacian kernels", function()
    local side = math.exp(-0.5 / 0.75 ^ 2)
    assert_pixels({ side, 1, side }, image.gaussian1D())
    assert_pixels({ { 2 * side, 2, 2 * side } }, image.gaussian({ height = 1, amplitude = 2 }))
    assert.near(1, image.gaussian(5, 0.25, 3, true):sum(), 1e-6)
    assert.near(side * (1 + math.log(side)), image.laplacian(3, 0.25)[1][2], 1e-6)
  end)

  it("convolve each channel", function()
    local picture, kernel = T({ { { 1, 2, 3 } }, { { 0, 1, 0 } } }), T({ { 1, 10 } })
    assert_pixels({ { { 12, 23 } }, { { 1, 10 } } }, image.convolve(picture, kernel))
    assert_pixels({ 1, 12, 23, 30 }, image.convolve(picture, kernel, "full")[1][1])
    assert_pixels({ 1, 12, 23 }, image.convolve(picture, kernel, "same")[1][1])
  end)

  it("dilate and erode", function()
    local dot = T(5, 5):zero()
    dot[3][3] = 1
    assert.equal(9, image.dilate(dot):sum())
    assert_pixels(dot, image.erode(image.dilate(dot)))
  end)

  it("build a pyramid, and normalise contrast", function()
    local levels = image.gaussianpyramid(torch.ones(1, 8, 8), { 1, 0.5 })
    assert.same({ 1, 4, 4 }, levels[2]:size():totable())
    assert.near(1, levels[2][1][2][2], 1e-6)
    assert_pixels(T(2, 2):zero(), image.lcn(torch.range(1, 100):view(10, 10)))
  end)
end)

describe("image's display", function()
  it("maps a range to 0..1", function()
    local x = T({ -1, 0, 3 })
    assert_pixels({ 0, 0.25, 1 }, image.minmax({ tensor = x }))
    assert_pixels({ 1 / 3, 0.5, 1 }, image.minmax({ tensor = x, symm = true }))
    assert_pixels({ 0, 0, 1 }, image.minmax({ tensor = x, min = 0, max = 1, saturate = true }))
    assert_pixels({ -1, 0, 3 }, x)
  end)

  it("tiles a batch, with the brightest value in the gaps", function()
    local batch = T({ 0, 1, 4, 2, 3 }):view(5, 1, 1)
    assert_pixels(
      { { 0, 0.25, 1 }, { 0.5, 0.75, 1 } },
      image.toDisplayTensor({ input = batch, nrow = 3 })
    )
    local grid = image.toDisplayTensor({ T({ { 2, 4 } }), T({ { 0, 9 } }) }, 2, 6, true)
    assert_pixels({ 1, 0, 1, 1, 1, 0, 1, 1 }, grid[1][2])
  end)

  it("writes what it is asked to show to a file that it names", function()
    local output = require("spec.support.shell").script([[
      local win = require("image").display({ image = image.lena(), zoom = 0.25, legend = "card" })
      assert(image.display({ image = image.fabio(), win = win }) == win)
      print(image.getPNGsize(win.path))
      os.remove(win.path)]])
    assert.matches("^card: /%S+%.png\n1\t257\t271\n$", output)
  end)

  it("names a grid or a colour that makes no sense", function()
    local refuses, picture = require("spec.support.files").refuses, torch.zeros(3, 4, 4)
    refuses("an nrow from 1, got 0", image.toDisplayTensor, { input = { picture }, nrow = 0 })
    refuses("images of one size", image.toDisplayTensor, { picture, torch.zeros(3, 2, 2) })
    refuses('{255, 0, 0}, got "red"', image.drawRect, picture, 1, 1, 2, 2, { color = "red" })
  end)

  it("draws rectangles and text, clipped to the image", function()
    local blank = torch.ByteTensor(3, 8, 8):zero()
    local outline = image.drawRect(blank, 2, 2, 4, 20, { color = { 0, 1, 0 } })[2]
    assert_pixels(
      { { 0, 0, 0, 0 }, { 0, 1, 1, 1 }, { 0, 1, 0, 1 } },
      outline[{ { 1, 3 }, { 1, 4 } }]
    )
    local letter = image.drawText(blank, "L", 0, 0, { color = { 1, 0, 0 } })[1]
    assert.same({ 7, 5, 11 }, { letter[{ {}, 1 }]:sum(), letter[7]:sum(), letter:sum() })
    assert.equal(0, blank:sum())
  end)
end)
