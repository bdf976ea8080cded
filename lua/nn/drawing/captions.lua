---What a box or a frame says. It may stand for several items of one form, such as the second module
---of each of twelve blocks, and then says what they have in common.
local Picture = require("nn.drawing.Picture")

local captions = {}

---Light colours that tell blocks apart, and lead the eye from a closed block to its panel.
local BLOCK_FILLS = { "#dcfce7", "#fce7f3", "#ede9fe", "#cffafe", "#ffedd5", "#ecfccb" }

---Two names as one, with "*" for each number in which they differ, if they differ only in those.
---@param a string
---@param b string
---@return string?
local function merge_names(a, b)
  if a:gsub("[%d*]+", "*") ~= b:gsub("[%d*]+", "*") then return nil end
  local next_number = b:gmatch("[%d*]+")
  return (
    a:gsub("[%d*]+", function(number)
      return number == next_number() and number or "*"
    end)
  )
end

---The settings that two modules share.
---@param a string
---@param b string
---@return string?
local function merge_settings(a, b)
  local shared = {}
  for part in (a .. ", "):gmatch("(.-), ") do
    if (", " .. b .. ", "):find(", " .. part .. ", ", 1, true) then shared[#shared + 1] = part end
  end
  return shared[1] and table.concat(shared, ", ")
end

---What all the items have in a field.
---@param items table[]
---@param field string
---@param merge? fun(a: any, b: any): any for values that differ; by default the result is nil
---@return any
function captions.common(items, field, merge)
  local value = items[1][field]
  for i = 2, #items do
    local other = items[i][field]
    if other ~= value then value = value and other and merge and merge(value, other) or nil end
    if value == nil then return nil end
  end
  return value
end

local common = captions.common

---@param items nn.drawing.Item[]
---@return string?
function captions.name(items)
  return common(items, "name", merge_names)
end

---The start of the dotted names of a group's modules, as "layer1.0" is of "layer1.0.conv1".
---@param boxes nn.drawing.Item[]
---@return string?
local function shared_prefix(boxes)
  local prefix
  for _, box in ipairs(boxes) do
    prefix = prefix or box.name and box.name:match("^(.+)%.") or box.name and ""
    while box.name and prefix ~= "" and box.name:sub(1, #prefix + 1) ~= prefix .. "." do
      prefix = prefix:match("^(.+)%.") or ""
    end
  end
  return prefix ~= "" and prefix or nil
end

---Notes an item's `boxes`, `parameters`, `learning` and `sharing`, and a found group's `name`.
---@param item nn.drawing.Item
local function measure(item)
  if item.boxes then return end
  local seen, parameters, frozen = {}, 0, 0
  item.boxes = Picture.boxes_in(item)
  for _, box in ipairs(item.boxes) do
    for i = 1, box.weights and #box.weights or 0 do
      local weight = box.weights[i]
      local count = seen[weight] and 0 or weight.count
      seen[weight], item.sharing = true, item.sharing or weight.boxes[2] and weight
      parameters, frozen = parameters + count, frozen + (box.is_frozen and count or 0)
    end
  end
  item.parameters, item.size = parameters, item.boxes[1] and item.boxes[#item.boxes].size
  item.learning = frozen > 0 and (frozen == parameters and "frozen" or "partly frozen")
    or parameters > 0 and "learns"
  if item.items and item.kind ~= "container" then item.name = shared_prefix(item.boxes) end
end

---@param count integer
---@return string text such as "25.6M"
local function abbreviated(count)
  local power = 0
  while count >= 999.5 and power < 4 do
    count, power = count / 1000, power + 1
  end
  return ("%.3g%s"):format(count, ("KMBT"):sub(power, power))
end

---@param separator string
---@param ... string|false|nil
---@return string?
local function joined(separator, ...)
  local text
  for i = 1, select("#", ...) do
    local part = select(i, ...)
    if part then text = text and text .. separator .. part or part end
  end
  return text
end

---Names the weights that items share, by a number that the others who share them show too.
---@param items nn.drawing.Item[]
---@param style nn.drawing.Style
---@param is_repeat boolean
---@return string?
local function sharing_tag(items, style, is_repeat)
  local weight = common(items, "sharing")
  if not weight or is_repeat and items[1].items then
    return items[1].sharing and "shared weights"
  end
  if not style.shared[weight] then
    table.insert(style.shared, weight)
    style.shared[weight] = #style.shared
  end
  return "shared weights #" .. style.shared[weight]
end

---@class nn.drawing.Style what the captions of one picture have in common
---@field settings boolean
---@field parameters boolean
---@field frames_all? boolean containers without a name get frames too
---@field colors? nn.drawing.Colors
---@field shared table the shared weights that have been named, and the number of each
---@field letters table the forms of blocks that have been named, and the number of each

---Names the form of a block "Block A", "Block B" and so on.
---@param form integer
---@param style nn.drawing.Style
---@return string title
---@return string fill
function captions.block_name(form, style)
  local letters, key = style.letters, "form " .. form
  if not letters[key] then
    table.insert(letters, form)
    letters[key] = #letters
  end
  local number = letters[key]
  local letter = number <= 26 and string.char(64 + number) or number
  return "Block " .. letter, BLOCK_FILLS[(number - 1) % #BLOCK_FILLS + 1]
end

---@class nn.drawing.Caption: graph.native.Caption
---@field cost? number from which `fill` follows once the scale is known
---@field [string] any what html.lua adds

---@param items nn.drawing.Item[] of one form
---@param style nn.drawing.Style
---@param is_block? boolean a group that goes by the letter of its form
---@param group? nn.drawing.Item the repeat of which the items are the copies
---@return nn.drawing.Caption
function captions.of(items, style, is_block, group)
  local first = items[1]
  for _, item in ipairs(items) do
    measure(item)
  end
  -- Where only some blocks are frozen, their own boxes say so, and their panel does not.
  local name, learning = captions.name(items), common(items, "learning")
  if learning == nil then learning = "learns" end
  if first.kind == "input" or first.kind == "output" then
    local range = items[2] and first.name .. " … " .. items[#items].name
    return { look = first.kind, title = range or name, size = common(items, "size") }
  end

  local caption, class = { size = common(items, "size") }, first.type
  if is_block then
    caption.title, caption.fill = captions.block_name(first.form, style)
    class = not first.is_built_in and class or nil
  else
    caption.title, name, class = name or class, nil, name and class
  end
  local count = style.parameters and learning and common(items, "parameters")
  local settings = style.settings and common(items, "settings", merge_settings)
  local unit = (count == 1 and " param" or " params") .. (group and " each" or "")
  caption.detail =
    joined(" · ", joined("  ", name, class, settings), count and abbreviated(count) .. unit)
  caption.badge = group
    and ("x%d%s"):format(#group.items, group.is_parallel and " in parallel" or "")
  caption.look = learning == "frozen" and "frozen"
    or first.items and "block"
    or learning and "learns"
    or first.edges[1] and first.edges[1].place and "merges"
    or "plain"
  if learning == "frozen" then caption.fill = nil end

  if style.colors then
    local boxes = {}
    for _, item in ipairs(items) do
      table.move(item.boxes, 1, #item.boxes, #boxes + 1, boxes)
    end
    caption.cost = style.colors:total(boxes)
  end
  caption.tag = joined(
    " · ",
    caption.cost and style.colors.measure.text(caption.cost),
    learning ~= "learns" and learning,
    sharing_tag(items, style, group ~= nil)
  )
  return caption
end

---Explains the looks, and the colours if there are any.
---@param style nn.drawing.Style
---@param looks table<string, boolean?> those that the picture has
---@return graph.native.Caption[]
function captions.legend(style, looks)
  local legend = style.colors and style.colors:legend() or {}
  local meanings = { learns = "has parameters", merges = "merges values", frozen = "frozen" }
  for _, look in ipairs(style.colors and {} or { "learns", "merges", "frozen" }) do
    if looks[look] then legend[#legend + 1] = { look = look, title = meanings[look] } end
  end
  if style.shared[1] then legend[#legend + 1] = { tag = "- - -  shared weights" } end
  return legend
end

return captions
