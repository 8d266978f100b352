-- Requests the paths in a file in turn, from a given position. A PUT's body differs every time.
-- A `{n}` in a header becomes the path's number.
local requests, position, method = {}, 0, "GET"
local filler = string.rep("x", 4096 - 32)

function init(args)
  position, method = tonumber(args[2]), args[3]
  for path in io.lines(args[1]) do
    local number = #requests + 1
    requests[number] = method == "GET" and wrk.format("GET", path):gsub("{n}", number) or path
  end
end

function request()
  position = position + 1
  local next_one = requests[position % #requests + 1]
  if method == "GET" then return next_one end
  return wrk.format(method, next_one, nil, string.format("%32d", position) .. filler)
end
