#!lua
-- Applies one Change of contract.py. ARGV holds operations of five items each: a name, the index of a map in KEYS, and
-- three arguments. A value is "" for absent, or else "=" and its bytes. The last two items are SLACK and MAX_OVERGROWN.
-- Redis does not roll a script back, so every check comes before the first write.

local CHUNK = 1000 -- unpack() fails near 8,000 items.
local last = #ARGV - 2
local slack, max_overgrown = tonumber(ARGV[last + 1]), tonumber(ARGV[last + 2])
local overgrown = {}

for i = 1, last, 5 do
  local operation, map = ARGV[i], KEYS[tonumber(ARGV[i + 1])]
  if operation == 'expect' then
    local value = redis.call('HGET', map, ARGV[i + 2])
    if (value and '=' .. value or '') ~= ARGV[i + 3] then return false end
  else
    local kind = redis.call('TYPE', map).ok
    if operation == 'rename' and kind == 'none' then return false end
    if kind ~= 'hash' and kind ~= 'none' then return redis.error_reply('WRONGTYPE ' .. map .. ' is not a hash') end
  end
end

local function append(index, map, packed)
  local at = 1
  while at <= #packed do
    local fields, additions, count = {}, {}, 0
    while count < CHUNK and at <= #packed do
      count = count + 1
      fields[count], additions[count], at = struct.unpack('<I4c0I4c0', packed, at)
    end
    local before, after = redis.call('HMGET', map, unpack(fields)), {}
    for n = 1, count do
      local value = additions[n]
      if before[n] then
        value = before[n] .. value
        if #value > slack and #overgrown < max_overgrown
          and #value > slack + 2 * (4 + struct.unpack('<I4', value)) then
          overgrown[#overgrown + 1] = { index, fields[n], value }
        end
      end
      after[2 * n - 1], after[2 * n] = fields[n], value
    end
    redis.call('HSET', map, unpack(after))
  end
end

for i = 1, last, 5 do
  local operation, index, a, b, c = unpack(ARGV, i, i + 4)
  local map = KEYS[tonumber(index)]
  if operation == 'shorten' then
    local value = redis.call('HGET', map, a)
    if value == b then -- Lua hashes each string that it makes, so the usual case makes none.
      redis.call('HSET', map, a, c)
    elseif value and string.sub(value, 1, #b) == b then
      redis.call('HSET', map, a, c .. string.sub(value, #b + 1))
    end
  elseif operation == 'drop' then
    redis.call('UNLINK', map)
  elseif operation == 'rename' then
    redis.call('RENAME', map, KEYS[tonumber(a)])
  elseif operation == 'put' and b == '' then
    redis.call('HDEL', map, a)
  elseif operation == 'put' then
    redis.call('HSET', map, a, string.sub(b, 2))
  elseif operation == 'append' then
    append(tonumber(index), map, a)
  end
end

return overgrown
