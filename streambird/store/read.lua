#!lua flags=no-writes
-- Reads several maps at one instant. For each of KEYS, ARGV has a count and that many fields; -1 asks for all.
-- Each reply lists fields and values in turn.

local CHUNK = 1000
local at, replies = 1, {}
for n, map in ipairs(KEYS) do
  local count, reply = tonumber(ARGV[at]), {}
  if count < 0 then
    reply, count = redis.call('HGETALL', map), 0
  end
  for first = at + 1, at + count, CHUNK do
    for i, value in ipairs(redis.call('HMGET', map, unpack(ARGV, first, math.min(first + CHUNK - 1, at + count)))) do
      if value then
        reply[#reply + 1] = ARGV[first + i - 1]
        reply[#reply + 1] = value
      end
    end
  end
  replies[n], at = reply, at + count + 1
end
return replies
