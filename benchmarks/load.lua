-- Sends the lines of a file in turn as request bodies, and prints the outcome as JSON.
local requests, at = {}, 0

function init(arguments)
  local headers = { ["Content-Type"] = "application/json", ["Authorization"] = "Bearer benchmark" }
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
end

function request()
  at = at % #requests + 1
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests": %d, "seconds": %f, "median": %f, "failed": %d}', summary.requests,
    summary.duration / 1e6, latency:percentile(50), errors.status + errors.read + errors.write + errors.connect))
end
