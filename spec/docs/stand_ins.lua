-- What the code of each page takes for granted. A page's function runs in its scratch folder, makes
-- any files, and returns the variables. It loads nn only if it must, so that a page
-- without stand-ins fails if it forgets to.
local paths = require("paths")
local torch = require("torch")

local function write_picture(path)
  paths.mkdir(paths.dirname(path))
  require("image").save(path, torch.rand(3, 12, 16))
end

local function classifier()
  local nn = require("nn")
  return {
    model = nn.Sequential():add(nn.Linear(3, 2)),
    criterion = nn.CrossEntropyCriterion(),
    input = torch.randn(4, 3),
    target = torch.Tensor({ 1, 2, 2, 1 }),
  }
end

local pages = { optim = classifier, weights = classifier }

function pages.autograd()
  local w, b = torch.randn(3, 2), torch.zeros(2)
  return { params = { w = w, b = b }, x = torch.randn(4, 3), y = torch.randn(4, 2) }
end

function pages.companions()
  write_picture("cat.jpg")
  return { files = { "cat.jpg", "small.png" }, pictures = {} }
end

function pages.compiling()
  local given = classifier()
  given.total = torch.zeros(1)
  return given
end

function pages.distributed()
  local given = classifier()
  given.loader = require("rekindle.data").tensors(given.input, given.target):batches({ size = 2 })
  given.epoch, given.rate = 1, 0.1
  return given
end

function pages.files()
  torch.save("weights.t7", torch.ones(2))
  return classifier()
end

function pages.sequences()
  local model = require("nn").MultiHeadAttention(4, 2, { causal = true })
  return { model = model, prompt = torch.randn(10, 2, 4), next_frame = torch.randn(1, 2, 4) }
end

function pages.shapes()
  require("nn")
  return { Doubler = torch.class("nn.Doubler", "nn.Module") }
end

function pages.tensors()
  return { r = torch.Tensor(), x = torch.ones(3), y = torch.ones(3) }
end

function pages.training()
  local nn = require("nn")
  for i = 1, 10 do
    write_picture(("photos/%s/%d.png"):format(i % 2 == 0 and "cat" or "dog", i))
  end
  return { model = nn.Sequential():add(nn.View(-1, 3 * 64 * 64)):add(nn.Linear(3 * 64 * 64, 2)) }
end

return pages
