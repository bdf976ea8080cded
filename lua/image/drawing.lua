---Rectangles and text.
local args = require("image.args")
local torch = require("torch")

---@class image
local image = require("image.package")

local RED = { 255, 0, 0 }
local CELL_WIDTH, CELL_HEIGHT = 6, 8

---The printable ASCII characters in order, sixteen to a row, each in a cell of 6x8 dots.
local SHEET = [[
      ..#.. .#.#. .#.#. ..#.. ##... .#... ..#.. ...#. .#... ..... ..... ..... ..... ..... ....#
      ..#.. .#.#. .#.#. .#### ##..# #.#.. ..#.. ..#.. ..#.. #.#.# ..#.. ..... ..... ..... ...#.
      ..#.. ..... ##### #.#.. ...#. #.#.. ..... .#... ...#. .###. ..#.. ..... ..... ..... ...#.
      ..#.. ..... .#.#. .###. ..#.. .#... ..... .#... ...#. #.#.# ##### ..... .###. ..... ..#..
      ..#.. ..... ##### ..#.# .#... #.#.# ..... .#... ...#. ..... ..#.. ..... ..... ..... .#...
      ..... ..... .#.#. ####. #..## #..#. ..... ..#.. ..#.. ..... ..#.. ..#.. ..... ..... .#...
      ..#.. ..... .#.#. ..#.. ...## .##.# ..... ...#. .#... ..... ..... ..#.. ..... ..#.. #....
      ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... .#... ..... ..... .....
.###. ..#.. .###. ####. #..#. ##### .###. ##### .###. .###. ..... ..... ..... ..... ..... .###.
#...# .##.. #...# ....# #..#. #.... #.... ....# #...# #...# ..... ..... ...#. ..... .#... #...#
#...# #.#.. ....# ....# #..#. #.... #.... ...#. #...# #...# ..#.. ..#.. ..#.. ##### ..#.. ....#
#.#.# ..#.. ..##. .###. ##### ####. ####. ...#. .###. .#### ..... ..... .#... ..... ...#. ..##.
#...# ..#.. .#... ....# ...#. ....# #...# ..#.. #...# ....# ..... ..... ..#.. ##### ..#.. ..#..
#...# ..#.. #.... ....# ...#. ....# #...# ..#.. #...# ....# ..#.. ..#.. ...#. ..... .#... .....
.###. ##### ##### ####. ...#. ####. .###. ..#.. .###. .###. ..... ..#.. ..... ..... ..... ..#..
..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... .#... ..... ..... ..... .....
.###. .###. ####. .#### ####. ##### ##### .#### #...# ##### ....# #...# #.... #...# #...# .###.
#...# #...# #...# #.... #...# #.... #.... #.... #...# ..#.. ....# #..#. #.... ##.## ##..# #...#
#.### #...# #...# #.... #...# #.... #.... #.... #...# ..#.. ....# #.#.. #.... #.#.# ##..# #...#
#.#.# ##### ####. #.... #...# ####. ####. #..## ##### ..#.. ....# ##... #.... #...# #.#.# #...#
#.### #...# #...# #.... #...# #.... #.... #...# #...# ..#.. ....# #.#.. #.... #...# #..## #...#
#.... #...# #...# #.... #...# #.... #.... #...# #...# ..#.. #...# #..#. #.... #...# #..## #...#
.#### #...# ####. .#### ####. ##### #.... .###. #...# ##### .###. #...# ##### #...# #...# .###.
..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... .....
####. .###. ####. .#### ##### #...# #...# #...# #...# #...# ##### .###. #.... .###. ..#.. .....
#...# #...# #...# #.... ..#.. #...# #...# #...# #...# #...# ....# .#... .#... ...#. .#.#. .....
#...# #...# #...# #.... ..#.. #...# #...# #...# .#.#. .#.#. ...#. .#... .#... ...#. #...# .....
####. #...# ####. .###. ..#.. #...# .#.#. #...# ..#.. ..#.. ..#.. .#... ..#.. ...#. ..... .....
#.... #...# #..#. ....# ..#.. #...# .#.#. #.#.# .#.#. ..#.. .#... .#... ...#. ...#. ..... .....
#.... #.#.# #...# ....# ..#.. #...# .#.#. ##.## #...# ..#.. #.... .#... ...#. ...#. ..... .....
#.... .###. #...# ####. ..#.. .###. ..#.. #...# #...# ..#.. ##### .###. ....# .###. ..... .....
..... ....# ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... #####
.#... ..... #.... ..... ....# ..... ..### ..... #.... ..#.. ...#. #.... .##.. ..... ..... .....
..#.. ..... #.... ..... ....# ..... .#... ..... #.... ..... ..... #.... ..#.. ..... ..... .....
..... .###. ####. .#### .#### .###. ####. .#### ####. .##.. ..##. #...# ..#.. ####. ####. .###.
..... ....# #...# #.... #...# #...# .#... #...# #...# ..#.. ...#. #..#. ..#.. #.#.# #...# #...#
..... .#### #...# #.... #...# ##### .#... #...# #...# ..#.. ...#. ###.. ..#.. #.#.# #...# #...#
..... #...# #...# #.... #...# #.... .#... .#### #...# ..#.. ...#. #..#. ..#.. #.#.# #...# #...#
..... .#### ####. .#### .#### .#### .#... ....# #...# .###. ...#. #...# ...## #.#.# #...# .###.
..... ..... ..... ..... ..... ..... ..... .###. ..... ..... ###.. ..... ..... ..... ..... .....
..... ..... ..... ..... .#... ..... ..... ..... ..... ..... ..... ...## ..#.. ##... .....
..... ..... ..... ..... .#... ..... ..... ..... ..... ..... ..... ..#.. ..#.. ..#.. .....
####. .#### #.### .#### ####. #...# #...# #...# #...# #...# ##### ..#.. ..#.. ..#.. .#...
#...# #...# ##... #.... .#... #...# #...# #.#.# .#.#. #...# ...#. ##... ..#.. ...## #.#.#
#...# #...# #.... .###. .#... #...# .#.#. #.#.# ..#.. #...# ..#.. ..#.. ..#.. ..#.. ...#.
#...# #...# #.... ....# .#... #...# .#.#. #.#.# .#.#. .#### .#... ..#.. ..#.. ..#.. .....
####. .#### #.... ####. ..### .#### ..#.. .#.#. #...# ....# ##### ...## ..#.. ##... .....
#.... ....# ..... ..... ..... ..... ..... ..... ..... .###. ..... ..... ..#.. ..... .....
]]

---The dots of each character, as {x, y}.
---@type table<string, integer[][]>
local font = { [" "] = {} }

for row, line in ipairs(require("sys").split(SHEET, "\n")) do
  for column in line:gmatch("()#") do
    local character =
      string.char(32 + math.floor((row - 1) / 8) * 16 + math.floor((column - 1) / 6))
    font[character] = font[character] or {}
    table.insert(font[character], { (column - 1) % 6, (row - 1) % 8 })
  end
end

---@class image.Style
---@field color? number[] red, green and blue from 0 to 255; red by default
---@field inplace? boolean whether to draw on the image itself, and not on a copy
---@field lineWidth? integer of a rectangle
---@field bg? number[] the colour behind text; none by default
---@field size? integer the side, in pixels, of one dot of the font
---@field wrap? boolean whether text goes on in a new line at the right edge; true by default

---@param name string
---@param src any
---@param style image.Style
---@return torch.Tensor
local function canvas_for(name, src, style)
  local is_rgb = torch.isTensor(src) and src:dim() == 3 and src:size(1) == 3
  args.expect(name, is_rgb, "an RGB image", src)
  for _, color in ipairs({ style.color or RED, style.bg or RED }) do
    local is_list = type(color) == "table" or torch.isTensor(color)
    args.expect(name, is_list, "a colour such as {255, 0, 0}", color)
    args.expect_numbers(name, color[1], color[2], color[3])
  end
  return style.inplace and src or src:clone()
end

---Fills a rectangle, clipped to the canvas. Coordinates count from 0 at the top left.
---@param canvas torch.Tensor
---@param color number[]
---@param x number
---@param y number
---@param width number
---@param height number
local function paint(canvas, color, x, y, width, height)
  x, y = math.floor(x), math.floor(y)
  local columns = { math.max(x + 1, 1), math.min(x + math.floor(width), canvas:size(3)) }
  local rows = { math.max(y + 1, 1), math.min(y + math.floor(height), canvas:size(2)) }
  if columns[1] > columns[2] or rows[1] > rows[2] then return end
  local white = torch.type(canvas) == "torch.ByteTensor" and 1 or 255
  for channel = 1, 3 do
    canvas[{ channel, rows, columns }] = color[channel] / white
  end
end

---Draws the outline of the rectangle from (x1, y1) to (x2, y2), which count from 1.
---@param src torch.Tensor
---@param x1 number
---@param y1 number
---@param x2 number
---@param y2 number
---@param style? image.Style
---@return torch.Tensor
function image.drawRect(src, x1, y1, x2, y2, style)
  style = style or {}
  args.expect_numbers("drawRect", x1, y1, x2, y2)
  local canvas = canvas_for("drawRect", src, style)
  local color, pen = style.color or RED, style.lineWidth or 1
  local reach = math.floor(pen / 2) + 1
  local left, top = math.floor(x1) - reach, math.floor(y1) - reach
  local width, height = math.floor(x2) - math.floor(x1), math.floor(y2) - math.floor(y1)
  for side = 0, 1 do
    paint(canvas, color, left + side * width, top, pen, height + pen)
    paint(canvas, color, left, top + side * height, width + pen, pen)
  end
  return canvas
end

---@param canvas torch.Tensor
---@param character string
---@param x number
---@param y number
---@param style image.Style
local function draw_character(canvas, character, x, y, style)
  local size = style.size or 1
  if style.bg then paint(canvas, style.bg, x, y, CELL_WIDTH * size, CELL_HEIGHT * size) end
  for _, dot in ipairs(font[character] or font["?"]) do
    paint(canvas, style.color or RED, x + dot[1] * size, y + dot[2] * size, size, size)
  end
end

---Writes ASCII text, in cells of 6x8 dots, with its top left corner at (x, y), which count from 0.
---@param src torch.Tensor
---@param text string
---@param x? number
---@param y? number
---@param style? image.Style
---@return torch.Tensor
function image.drawText(src, text, x, y, style)
  style = style or {}
  local canvas, size = canvas_for("drawText", src, style), style.size or 1
  local at, top = x or 1, y or 1
  for character in tostring(text or ""):gmatch("[^\r\128-\191]") do
    local overflows = style.wrap ~= false and at + CELL_WIDTH * size >= canvas:size(3)
    if character == "\n" or overflows then
      at, top = character == "\n" and (x or 1) or 0, top + CELL_HEIGHT * size
    end
    if character ~= "\n" then
      draw_character(canvas, character, at, top, style)
      at = at + CELL_WIDTH * size
    end
  end
  return canvas
end
