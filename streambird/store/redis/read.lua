#!lua flags=no-writes
-- Reads several maps at one instant. ARGV has, for each run of KEYS that want the same fields, the length of the run,
-- a count and that many fields. A reply lists their values; or for a count of -1, all fields and values in turn.

local CHUNK = 1000
local at, replies = 1, {}
while at <= #ARGV do
  local count = tonumber(ARGV[at + 1])
  local last = at + 1 + math.max(count, 0)
  for n = #replies + 1, #replies + tonumber(ARGV[at]) do
    local reply = count < 0 and redis.call('HGETALL', KEYS[n]) or {}
    for first = at + 2, last, CHUNK do
      for _, value in ipairs(redis.call('HMGET', KEYS[n], unpack(ARGV, first, math.min(first + CHUNK - 1, last)))) do
        reply[#reply + 1] = value
      end
    end
    replies[n] = reply
  end
  at = last + 1
end
return replies
