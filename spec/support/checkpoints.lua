-- The tiny checkpoints of spec/rekindle/pretrained/recorded/tiny.json, which tiny.py describes.
local assert = require("luassert")
local files = require("spec.support.files")
local json = require("cjson")
local paths = require("paths")
local safetensors = require("safetensors")
local torch = require("torch")
local utils = require("pl.utils")

local path = paths.thisfile("../rekindle/pretrained/recorded/tiny.json")
local checkpoints = { cases = json.decode(utils.readfile(path)) }
checkpoints.shared, checkpoints.cases.shared = checkpoints.cases.shared, nil

local function noise(name, count)
  local seed = 0
  for i = 1, #name do
    seed = (seed * 31 + name:byte(i)) % 65521
  end
  local i = torch.LongTensor():range(1, count)
  return (i * 419):add(seed):cmul(i):remainder(65521):double():div(32760):add(-1)
end

local function weight(name, shape)
  local values = noise(name, torch.DoubleTensor({ 1, unpack(shape) }):prod())
  if shape[2] then
    return values:mul(math.sqrt(3 * shape[1] / values:size(1))):view(unpack(shape))
  end
  return values:mul(0.3):add((name:find("bias$") or name:find("mean$")) and 0 or 1)
end

function checkpoints.picture()
  return noise("picture", 3 * 37 * 53):mul(127):add(128):floor():byte():view(3, 37, 53)
end

-- Writes a case into a new folder within `parent`, and returns that folder.
function checkpoints.write(name, parent)
  local case, folder = checkpoints.cases[name], parent .. "/" .. name
  for file, contents in pairs(case.files) do
    paths.mkdir(paths.dirname(folder .. "/" .. file))
    if type(contents) == "string" then
      files.write(folder .. "/" .. file, contents)
    else
      local tensors = {}
      for key, shape in pairs(contents) do
        tensors[key] = weight(key, shape):float()
      end
      safetensors.save(folder .. "/" .. file, tensors)
    end
  end
  for file, text in pairs(case.pixels and {} or checkpoints.shared.tokenizer) do
    files.write(folder .. "/" .. file, text)
  end
  return folder
end

-- Sets members of the object in a JSON file, which need not exist.
function checkpoints.edit(file, changes)
  local object = json.decode(utils.readfile(file) or "{}")
  files.write(file, json.encode(require("pl.tablex").update(object, changes)))
end

-- Compares a tensor with the elements that were recorded of it.
function checkpoints.agree(recorded, tensor, tolerance)
  local flat = tensor:contiguous():view(-1)
  assert.equal(#recorded.values, math.ceil(flat:size(1) / recorded.step))
  for i, value in ipairs(recorded.values) do
    assert.near(value, flat[1 + (i - 1) * recorded.step], tolerance or 1e-4)
  end
end

return checkpoints
