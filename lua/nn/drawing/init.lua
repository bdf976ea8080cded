---saveDot: its options, and the choice of format.
---
---model.lua lowers a model into a Picture, and folding.lua regroups that into blocks and repeats.
---still.lua draws it for Graphviz, and html.lua as a page. Both take their words from captions.lua.
local Colors = require("nn.drawing.colors")
local describe = require("nn.describe")
local picture_of = require("nn.drawing.model")
local render = require("graph.render")
local sorted_keys = require("torch.support.sorted_keys")
local still = require("nn.drawing.still")
local torch = require("torch")

local drawing = {}

local MOST_LEVELS = 100

---@class nn.DrawingOptions
---@field shape? nn.Shape of the input, for sizes without a forward pass
---@field fold? boolean by default, a model is folded if it is too large for a screen
---@field clusters? boolean|integer draws the containers as they are nested, and so many levels open
---@field direction? "TB"|"LR"|"BT"|"RL"
---@field settings? boolean
---@field parameters? boolean
---@field legend? boolean
---@field profile? nn.Profiler
---@field color? "time"|"memory"|"gradient"

---@class nn.drawing.Settled
---@field fold? boolean
---@field levels? integer of containers that are drawn open, if the option `clusters` says so
---@field direction string
---@field legend? boolean
---@field new_style fun(): nn.drawing.Style

local function is_flag(value)
  return type(value) == "boolean"
end

local FLAG = { "true or false", is_flag }

---For each option, what it must be and a test of that. The shape pass checks `shape`.
local OPTIONS = {
  shape = {},
  fold = FLAG,
  settings = FLAG,
  parameters = FLAG,
  legend = FLAG,
  clusters = {
    "true or a number of levels",
    function(value)
      return is_flag(value) or type(value) == "number" and value >= 0
    end,
  },
  direction = {
    '"TB", "LR", "BT" or "RL"',
    function(value)
      return value == "TB" or value == "LR" or value == "BT" or value == "RL"
    end,
  },
  color = {
    '"time", "memory" or "gradient"',
    function(value)
      return Colors.MEASURES[value]
    end,
  },
  profile = {
    "a result of nn.profile",
    function(value)
      return torch.type(value) == "nn.Profiler"
    end,
  },
}

---@param format string
---@param ... any
local function refuse(format, ...)
  error("saveDot: " .. format:format(...), 0)
end

---@param path any
---@param options any
---@return nn.DrawingOptions
local function checked(path, options)
  if type(path) ~= "string" or path:find("%z") then
    refuse("expected the name of a file, got %s", describe.value(path))
  end
  if torch.isStorage(options) or type(options) == "table" and options[1] then
    return { shape = options }
  end
  options = options or {}
  if type(options) ~= "table" then
    refuse("the options must be a table, but are %s", describe.value(options))
  end
  for key, value in pairs(options) do
    local rule = OPTIONS[key]
    if not rule then
      local known = table.concat(sorted_keys(OPTIONS), ", ")
      local is_shape = type(value) == "table" or torch.isTensor(value) or torch.isStorage(value)
      local hint = is_shape and ". Shapes by name go inside the option shape" or ""
      refuse("there is no option %s; there are %s%s", tostring(key), known, hint)
    elseif rule[2] and not rule[2](value) then
      refuse("%s must be %s", key, rule[1])
    end
  end
  if options.color and not options.profile then
    refuse("color needs the option profile, a result of nn.profile")
  end
  return options
end

---@param path string
---@return boolean
local function is_page(path)
  return render.extension(path):find("^html?$") ~= nil
end

---@param options nn.DrawingOptions
---@return integer? levels nil without the option `clusters`
local function levels_of(options)
  local clusters = options.clusters
  if type(clusters) == "boolean" then return clusters and MOST_LEVELS or 0 end
  return clusters and math.min(clusters, MOST_LEVELS)
end

---Writes a picture in the format that the file's extension names.
---@param picture nn.Picture
---@param path string
---@param options nn.DrawingOptions
function drawing.write(picture, path, options)
  local measure = Colors.MEASURES[options.color or "time"]
  local colors = options.profile and Colors.new(picture, options.profile, assert(measure))
  local settled = { fold = options.fold, levels = levels_of(options), legend = options.legend }
  settled.direction = options.direction or "TB"
  if settled.levels then settled.fold = options.fold or false end
  function settled.new_style()
    return {
      settings = options.settings ~= false,
      parameters = options.parameters ~= false,
      frames_all = settled.levels and not settled.fold,
      colors = colors,
      shared = {},
      letters = {},
    }
  end
  if is_page(path) then return render.write(path, require("nn.drawing.html")(picture, settled)) end
  render.save(path, still.dot(picture, settled))
end

---A picture with the sizes of the step that its colours come from.
---@param model table
---@param levels integer
---@param options nn.DrawingOptions
---@return nn.Picture? picture none without such a step, or if a module has no shape rule
local function profiled_picture(model, levels, options)
  local profile = not options.shape and options.profile
  if not (profile and profile.shape and rawequal(profile.rows[1].module, model)) then return nil end
  local has_shapes, picture = pcall(picture_of, model, levels, profile.shape)
  return has_shapes and picture or nil
end

---@param model table
---@param path string
---@param options? nn.DrawingOptions|nn.Shape
---@return table model
function drawing.save(model, path, options)
  options = checked(path, options)
  local levels = not is_page(path) and levels_of(options) or MOST_LEVELS
  local picture = profiled_picture(model, levels, options)
  drawing.write(picture or picture_of(model, levels, options.shape), path, options)
  return model
end

return drawing
