-- Sends the requests in a file in turn, from a given position. Each line is a path, and then any
-- header lines, with tabs between them. A PUT's body differs every time.
local requests, position, method = {}, 0, "GET"
local filler = string.rep("x", 4096 - 32)

function init(args)
  position, method = tonumber(args[2]), args[3]
  local common = wrk.format("GET", "/"):match("^[^\n]*\n(.*)\r\n$")
  for line in io.lines(args[1]) do
    local path, own = line:match("^([^\t]*)\t?(.*)$")
    own = own == "" and "" or own:gsub("\t", "\r\n") .. "\r\n"
    local get = "GET " .. path .. " HTTP/1.1\r\n" .. common .. own .. "\r\n"
    requests[#requests + 1] = method == "GET" and get or path
  end
end

function request()
  position = position + 1
  local next_one = requests[position % #requests + 1]
  if method == "GET" then return next_one end
  return wrk.format(method, next_one, nil, string.format("%32d", position) .. filler)
end

function done(summary)
  print("Bytes read: " .. summary.bytes)
end
